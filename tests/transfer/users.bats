# Transfers of ordinary users, and from containers.
# bats file_tags=gpu

load ../support/helpers

teardown() {
	local status=0

	common_teardown || status=$?
	((${#JOB_CGROUPS[@]} == 0)) || wait_until rmdir "${JOB_CGROUPS[@]}"
	return "$status"
}

mount_for_all() {
	require_root
	chmod 1777 "$BACKING"
	mount_gdsfs -o allow_other "$@"
}

status_of() {
	awk -v name="$2:" '$1 == name { $1 = ""; print substr($0, 2) }' "/proc/$1/status"
}

@test "a user's own mount serves transfers of every kind" {
	mount_gdsfs --as alice
	cases as_user alice ioctl-cases a_read_past_the_end_leaves_the_rest_of_the_buffer_alone \
		an_open_file_is_read_after_its_name_and_mode_have_gone \
		uncached_data_is_read_directly_and_stays_uncached \
		a_cached_file_is_pinned_after_its_first_read the_pin_xattr_holds_a_file_in_memory \
		an_id_names_its_range_on_every_file_of_the_mount \
		read_stat_and_mmap_on_the_mount_see_a_write a_write_clears_the_setuid_bits \
		each_named_file_lands_in_its_place_with_its_size \
		getxattr_reads_a_range_and_returns_the_result
}

@test "on root's mount a user has that user's rights, no more and no less" {
	mkdir -m 700 "$BACKING/closed"
	for name in secret team closed/public; do
		make_file "$BACKING/$name" 100
	done
	chmod 600 "$BACKING/secret"
	chmod 640 "$BACKING/team"
	mount_for_all
	chgrp "$TEAM_GID" "$BACKING/team"
	cases as_user alice ioctl-cases a_read_by_name_has_the_rights_of_the_caller \
		xattr_transfers_obey_the_files_mode a_write_clears_the_setuid_bits \
		an_open_file_is_read_after_its_name_and_mode_have_gone \
		a_memfd_that_cannot_be_written_is_only_a_source \
		a_replaced_file_and_its_replacement_keep_their_own_bytes
	cases ioctl-cases an_id_is_unknown_to_other_users
}

is_read_pinned_by_alice() {
	[[ $(as_user alice transfer read gpu data) == *routes=pinned* ]]
}

@test "another user's file takes the route that its cache calls for, and never goes stale" {
	make_file "$BACKING/data" 4M
	make_file "$BACKING/cold" 4M
	evict "$BACKING/cold"
	mount_for_all
	assert_contains "$(as_user alice transfer read gpu cold engine=compat)" "routes=direct "
	assert_contains "$(as_user alice transfer read gpu data)" "routes=staged "
	wait_until is_read_pinned_by_alice
	dd if=/dev/urandom of="$BACKING/data" bs=64K count=1 seek=3 oflag=direct conv=notrunc status=none
	assert_contains "$(as_user alice transfer read gpu data)" "bytes=4194304 error=0"
}

@test "each user gets a worker that runs as that user and holds no privilege" {
	local uid=${TEST_UID[alice]} worker

	make_file "$BACKING/data" 1M
	mount_for_all -o max_workers=2
	as_user alice transfer read host data
	worker=$(worker_pids)
	assert_equal "$(status_of "$worker" Uid)" "$uid $uid $uid $uid"
	assert_equal "$(status_of "$worker" Gid)" "$uid $uid $uid $uid"
	assert_equal "$(status_of "$worker" CapPrm)" 0000000000000000
	not as_user alice cat "/proc/$worker/environ"
	assert_equal "$(find "/proc/$worker/"{fd,cwd} -lname '/dev/fuse' -o -lname "$MNT*" \
		-o -lname "$BACKING*")" ""

	as_user bob transfer read host data
	assert_equal "$(worker_pids | wc -l)" 2
	kill -STOP "$worker"
	assert_contains "$(as_user bob transfer read host data)" "bytes=1048576 error=0"
	kill -CONT "$worker"
}

@test "a user beyond the limit of workers gets EUSERS while the others are in use" {
	make_file "$BACKING/data" 1M
	mount_for_all -o max_workers=1
	as_user alice gdsfs pin --gpu 0 "$MNT/data"
	assert_equal "$(as_user bob transfer read host data)" refused=EUSERS
}

@test "a client in its own pid, ipc, network and mount namespaces gets its bytes" {
	local memory

	require_root
	make_file "$BACKING/data" 1M
	mount_gdsfs
	for memory in host gpu; do
		run -0 unshare --pid --ipc --net --mount --fork --mount-proc transfer read "$memory" data
		assert_contains "$output" "bytes=1048576 error=0"
	done
}

@test "a client outside the daemon's pid namespace gets ESRCH for a memfd" {
	require_root
	make_file "$BACKING/data" 1M
	mount --bind --make-shared "$MNT" "$MNT"
	unshare --pid --fork --mount-proc --propagation unchanged \
		gdsfs mount "$BACKING" "$MNT" --foreground 3>&- &
	disown # it ends when it is unmounted
	wait_until is_mounted
	assert_equal "$(transfer read host data)" refused=ESRCH
	assert_contains "$(transfer read gpu data)" "bytes=1048576 error=0"
}

# in_cgroup FOLDER COMMAND...
in_cgroup() (
	echo "$BASHPID" >"$1/cgroup.procs"
	exec "${@:2}"
)

@test "with worker_per_cgroup each job gets a worker of its own, in its cgroup" {
	local parent job worker placed=()

	require_root
	parent=$(findmnt -fno TARGET -t cgroup2)$(sed -n 's/^0:://p' /proc/self/cgroup)
	[[ $(findmnt -fno TARGET -t cgroup2) && -w $parent ]] || skip "needs a writable cgroup2"
	make_file "$BACKING/data" 1M
	mount_gdsfs -o worker_per_cgroup
	for job in first second; do
		JOB_CGROUPS+=("$(mktemp -d "$parent/gdsfs-test-$job.XXXXXX")")
		in_cgroup "${JOB_CGROUPS[-1]}" transfer read host data
		in_cgroup "${JOB_CGROUPS[-1]}" transfer read gpu data
	done
	for worker in $(worker_pids); do
		placed+=("$(sed -n 's/^0::.*gdsfs-test-\([a-z]*\).*/\1/p' "/proc/$worker/cgroup")")
	done
	assert_equal "${placed[*]}" "first second"
}
