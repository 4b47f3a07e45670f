#!/usr/bin/env bats
# The calls of libcufile.so.0. cufile-test prints the name of each of its tests as it starts.
# bats file_tags=gpu

load common

# Starts the worker, and has it serve all but the smallest transfers of GPU memory.
mount_with_worker() {
	mount_gdsfs
	GDSFS_OPTIONS=via=mount quietly cufile-test "$MNT" gpu buffered reads_fill_exactly_their_range
	export GDSFS_OPTIONS=mount_min_size=64K
}

without_cuda() {
	CUDA_VISIBLE_DEVICES='' CUDA_DOUBLE_FAIL=cuInit "$@"
}

@test "the library exports cuFile's functions and its marker, and nothing else" {
	require_command nm
	nm -D --defined-only --format=just-symbols "$BUILD/lib/gdsfs/libcufile.so.0" | LC_ALL=C sort |
		diff "$BATS_TEST_DIRNAME/exports.txt" -
}

@test "settings, statistics and host memory need no CUDA driver" {
	without_cuda quietly cufile-test "$BACKING" host buffered driver stats transfer batch process
}

@test "host memory, on a mount, with O_DIRECT" {
	mount_gdsfs
	quietly cufile-test "$MNT" host direct transfer batch process
}

@test "GPU memory, off a mount, with O_DIRECT" {
	quietly cufile-test "$BACKING" gpu direct stats transfer batch stream process
}

@test "GPU memory, on a mount, without O_DIRECT" {
	mount_with_worker
	quietly cufile-test "$MNT" gpu buffered transfer batch stream process
	wait_until counter_is registered_buffers 0
}

@test "GPU memory, on a mount, with O_DIRECT, as an ordinary user" {
	require_double
	mount_gdsfs --as alice
	quietly as_user alice cufile-test "$MNT" gpu direct transfer stream
}

@test "a file on tmpfs works" {
	require_root
	mount -t tmpfs tmpfs "$MNT"
	quietly cufile-test "$MNT" host buffered transfer
}

@test "a program that exits without deregistering is counted, and its child once" {
	mount_gdsfs
	quietly cufile-test "$MNT" host buffered exit_after_three_reads_and_a_childs_one
	assert_equal "$(counter read_requests)" 4
	assert_equal "$(counter read_bytes)" 16384
}

@test "exit succeeds while threads read and a batch runs" {
	mount_with_worker
	for _ in 1 2 3; do
		quietly cufile-test "$MNT" gpu direct exit_amid_transfers
	done
	quietly cufile-test "$BACKING" gpu direct exit_amid_transfers
}

@test "a mistake in GDSFS_OPTIONS is named, and the driver stays closed" {
	GDSFS_OPTIONS=thraeds=2 run -1 gdsfs run cufile-test "$BACKING" host buffered transfer
	assert_contains "$output" "gdsfs: cuFileDriverOpen: "
	assert_contains "$output" thraeds
	assert_contains "$output" "is 5002"
}

# nvidia-1.15.txt is what cufile-transcript printed with that library, on an H100 without nvidia-fs.
@test "the calls give what NVIDIA's library 1.15 gave" {
	quietly cufile-transcript "$BACKING" gpu direct
	diff <(grep -v '^~' "$BATS_TEST_DIRNAME/nvidia-1.15.txt") <(grep -v '^~' <<<"$output")
}

@test "the calls give what NVIDIA's library gives on this machine" {
	local library memory

	require_gpu
	require_root
	library=$(nvidia_cufile) || skip "needs NVIDIA's libcufile"
	for memory in gpu host; do
		with_udev_record "$BACKING" timeout -s KILL 20 env -C "$SCRATCH" LD_PRELOAD="$library" \
			cufile-transcript "$BACKING" $memory direct >"$SCRATCH/nvidia"
		quietly cufile-transcript "$BACKING" $memory direct
		diff <(grep -v '^~' "$SCRATCH/nvidia") <(grep -v '^~' <<<"$output")
	done
}
