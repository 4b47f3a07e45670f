# Transfers on bad storage, under a restrictive kernel, and with a failing driver.
# bats file_tags=gpu

load ../support/helpers

@test "slow and failing storage gets true counts, and transfers on it can be stopped" {
	mount_on_faultfs
	cases ioctl-cases storage only_durable_and_synchronous_writes_are_synced
}

@test "storage that drops its cache at each open is read once for each open" {
	FAULTFS_FORGETFUL=1 mount_on_faultfs
	cases ioctl-cases transfers_on_one_descriptor_fetch_a_remote_file_once
}

@test "a worker that waits for storage is not taken for stuck" {
	require_double
	mount_on_faultfs -o driver_timeout=200ms
	cases ioctl-cases a_worker_that_waits_for_storage_is_not_killed
}

@test "a dead daemon fails its transfers, and can be mounted again" {
	mount_on_faultfs
	cases ioctl-cases a_dead_daemon_fails_the_transfer_and_its_worker_exits
	gdsfs umount "$MNT"
	make_file "$BACKING/data" 1M
	mount_gdsfs
	assert_contains "$(transfer read gpu data)" "bytes=1048576 error=0"
}

@test "SIGTERM leaves no transfer waiting" {
	mount_on_faultfs
	cases ioctl-cases a_daemon_that_is_told_to_stop_answers_the_transfer
}

@test "a transfer outlasts a lazy unmount, and then the daemon exits" {
	require_root
	mount_on_faultfs
	cases ioctl-cases a_transfer_outlasts_a_lazy_unmount
	wait_until is_gone "$DAEMON_PID"
}

# mount_refusing CALL ERROR
mount_refusing() {
	require_root # under seccomp, an ordinary user's fusermount3 loses its privilege
	"$DOUBLES/refuse-syscall" "$@" gdsfs mount "$BACKING" "$MNT" 3>&-
}

@test "where io_uring is refused, threads do its work and the engine file says why" {
	local error

	make_file "$BACKING/data" 3M
	for error in EPERM ENOSYS; do
		evict "$BACKING/data"
		mount_refusing io_uring_setup "$error"
		assert_contains "$(transfer read host data offset=1 engine=compat)" \
			"bytes=3145727 error=0 routes=direct reason=no_io_uring"
		assert_contains "$(transfer write gpu data offset=1)" "bytes=3145728 error=0"
		grep -i 'io_uring.*\(not permitted\|not implemented\|refused\)' "$MNT/.gdsfs/engine"
		truncate -s 3M "$BACKING/data"
		unmount_gdsfs
	done
}

@test "a memfd is taken where pidfd_getfd is refused" {
	make_file "$BACKING/data" 1M
	mount_refusing pidfd_getfd EPERM
	assert_contains "$(transfer read host data)" "bytes=1048576 error=0"
}

@test "with a memlock limit of 64 KiB and no host registration, the bytes are right" {
	local size=$((${GDSFS_TEST_GPU:-0} ? 256 : 16))

	make_file "$BACKING/data" "${size}M"
	ulimit -l 64
	CUDA_DOUBLE_FAIL=cuMemHostRegister mount_gdsfs --as alice
	chown "${TEST_UID[alice]}" "$BACKING/data"
	for operation in read read write read; do
		run -0 as_user alice transfer "$operation" gpu data engine=compat
		assert_contains "$output" "bytes=$((size << 20)) error=0"
		[[ $GDSFS_TEST_GPU ]] || assert_contains "$output" reason=no_pinned_memory
	done
}

@test "a GPU with no room for the worker's context gets ENOMEM until it has" {
	require_double
	make_file "$BACKING/data" 1M
	touch "$FAULT_GATE"
	CUDA_DOUBLE_FAIL=cuDevicePrimaryCtxRetain CUDA_DOUBLE_WHILE=$FAULT_GATE mount_gdsfs
	assert_equal "$(transfer read gpu data)" refused=ENOMEM
	assert_contains "$(transfer read host data)" "bytes=1048576 error=0"
	rm "$FAULT_GATE"
	wait_until reads_whole
}

reads_whole() {
	[[ $(transfer read gpu data) == "bytes=1048576 error=0"* ]]
}

@test "whichever of the worker's CUDA calls fails, the bytes are right or there is an error" {
	require_double
	CUDA_DOUBLE_FAIL=any@ CUDA_DOUBLE_WHILE=$FAULT_GATE mount_gdsfs -o driver_timeout=2s
	cases ioctl-cases each_cuda_call_fails_in_turn
}
