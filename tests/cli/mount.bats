# gdsfs mount, umount, control and release.

load ../helpers

setup() {
	common_setup
	need_fuse
	echo content >"$BACKING/file"
}

@test "mount returns once the mount answers, and umount ends the daemon" {
	run -0 gdsfs mount "$BACKING" "$MNT"
	assert_equal "$output" ""
	assert_equal "$(cat "$MNT/file")" content
	pid=$(daemon_pid)
	run -0 gdsfs umount "$MNT"
	not is_mounted
	wait_until is_gone "$pid"
}

@test "umount takes a relative path, a trailing slash, a symlink and odd characters" {
	odd="$SCRATCH/work/a b\\c,d"
	ln -s "$odd" link
	for name in "${odd##*/}" "$odd/" link; do
		mount_gdsfs --at "$odd"
		gdsfs umount "$name"
		not is_mounted "$odd"
	done
}

@test "umount leaves alone what is not a gdsfs mountpoint" {
	mkdir "$BACKING/folder"
	mount_gdsfs
	run -1 gdsfs umount "$MNT/folder"
	assert_contains "$output" "not a mountpoint; it lies under $MNT"
	run -1 gdsfs umount "$BACKING"
	assert_contains "$output" "not on a gdsfs mount"
	run -1 gdsfs umount missing
	assert_contains "$output" "No such file"
	is_mounted
}

@test "a busy mount stays, and --lazy lets a new one take its place under an open file" {
	mount_gdsfs
	old=$DAEMON_PID
	exec 7<"$MNT/file"
	run -1 gdsfs umount "$MNT"
	assert_contains "$output" busy
	gdsfs umount --lazy "$MNT"
	mount_gdsfs 7<&-
	assert_equal "$(cat <&7)" content
	exec 7<&-
	wait_until is_gone "$old"
	assert_equal "$(cat "$MNT/file")" content
}

@test "umount clears a dead mount that is busy, and commands say that it is dead" {
	mount_gdsfs
	exec 7<"$MNT/file"
	kill -KILL "$DAEMON_PID"
	wait_until is_gone "$DAEMON_PID"
	for command in "read $MNT/file" "release $MNT" "doctor $MNT" "pin $MNT/file"; do
		# shellcheck disable=SC2086 # words
		run -1 gdsfs $command
		assert_contains "$output" "daemon has died"
	done
	gdsfs umount "$MNT"
	not is_mounted
}

@test "umount does not wait for a daemon that has stopped answering" {
	mount_gdsfs
	kill -STOP "$DAEMON_PID"
	timeout 5 gdsfs umount --lazy "$MNT"
	not is_mounted
}

@test "an ordinary user mounts and unmounts, a dead mount too, but not another user's" {
	mount_gdsfs --as alice
	run -1 as_user bob gdsfs umount "$MNT"
	is_mounted
	as_user alice gdsfs umount "$MNT"
	not is_mounted

	mount_gdsfs --as alice
	kill -KILL "$DAEMON_PID"
	wait_until is_gone "$DAEMON_PID"
	as_user alice gdsfs umount "$MNT"
	not is_mounted
}

@test "control reaches a read-only mount, and reports what it refuses" {
	mount_gdsfs -o ro
	gdsfs read --quiet --buffer host "$MNT/file"
	counter_is read_requests 1
	gdsfs control "$MNT" reset
	counter_is read_requests 0
	gdsfs control "$MNT" level 2
	grep -E '^stats_level\b.*\b2\b' "$MNT/.gdsfs/config"
	run -1 gdsfs control "$MNT" level 9
	run -1 gdsfs control "$MNT" dance
	assert_contains "$output" "gdsfs: $MNT: "
}

@test "only the mount's owner controls it" {
	require_root
	mount_gdsfs -o allow_other
	gdsfs read --quiet --buffer host "$MNT/file"
	run -1 as_user alice gdsfs control "$MNT" reset
	counter_is read_requests 1
}

@test "release ends an idle worker" {
	mount_gdsfs
	gdsfs read --quiet --buffer gpu "$MNT/file"
	worker=$(worker_pids)
	[[ $worker ]]
	gdsfs release "$MNT"
	wait_until --timeout 2 is_gone "$worker"
}
