# Single transfers past 2 GiB and 4 GiB.
# bats file_tags=gpu

load ../support/helpers

@test "one call reads more than 2 GiB and more than 4 GiB into a GPU" {
	skip_under_tsan "too slow"
	mount_gdsfs
	cases ioctl-cases --gpu one_call_reads_2_gib_and_a_byte one_call_reads_4_gib_and_a_byte
}

@test "one call reads more than 4 GiB into host memory, and one writes as much" {
	[[ $GDSFS_TEST_GPU || ${TEST_LARGE-} ]] ||
		skip "takes 4 GiB of memory and of disk: set TEST_LARGE=1"
	mount_gdsfs
	cases ioctl-cases --host one_call_reads_4_gib_and_a_byte --gpu one_call_writes_4_gib_and_a_byte
}
