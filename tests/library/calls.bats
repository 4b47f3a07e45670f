# libgdsfs's transfers. The cases are in the C files beside this one.
# bats file_tags=gpu

load ../support/helpers

@test "reads and writes work for any memory, on a mount and off it" {
	mount_gdsfs
	cases library-cases calls
}

@test "the library sees every write on a mount without passthrough too" {
	mount_gdsfs -o passthrough=no
	cases library-cases a_small_read_sees_every_earlier_write the_append_flag_appends_in_every_way
}

@test "batches and queues give each entry its own result" {
	mount_gdsfs
	cases library-cases batches queues
}

@test "buffers are allocated and registered" {
	mount_gdsfs
	cases library-cases buffers
}

@test "settings and statistics belong to a context" {
	mount_gdsfs
	cases library-cases loading_and_opening_start_nothing contexts
}

@test "without a GPU, settings and host memory work" {
	mount_gdsfs
	CUDA_VISIBLE_DEVICES='' cases library-cases without_a_gpu_host_memory_works
}

@test "the library is silent and leaves no file, unless GDSFS_LOG asks it to explain" {
	mount_gdsfs
	library-cases one_read_is_made_on_the_mount_and_one_off_it >/dev/null 2>"$SCRATCH/errors"
	assert_equal "$(ls -A; cat "$SCRATCH/errors")" ""
	GDSFS_LOG=1 library-cases one_read_is_made_on_the_mount_and_one_off_it 2>log
	assert_equal "$(wc -l <log)" 2
	grep '4194304.*staged' log
	grep '12345.*not_mounted' log
}
