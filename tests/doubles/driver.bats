# The driver double behaves as README.md says. With --gpu, the same cases check the real driver.
# bats file_tags=gpu

load ../support/helpers

@test "the driver shares memory between processes" {
	cases driver-cases an_import_outlives_its_owner_and_a_dead_handle_is_refused
}

@test "the driver checks ranges, orders streams and reads pinned pages in place" {
	cases driver-cases driver
}
