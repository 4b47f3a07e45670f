#!/usr/bin/env bats
# gdsfsd as a process: where it mounts, and how it starts and stops.

load ../helpers
load fs

setup() {
	common_setup
	need_fuse
	GDSFSD=$BUILD/libexec/gdsfs/gdsfsd
	echo text >"$BACKING/file"
}

@test "it returns once the mount answers, and keeps nothing of its caller's" {
	mkdir "data, raw"
	echo text >"data, raw/file"
	assert_equal "$("$GDSFSD" "data, raw" "$MNT" 2>&1 9>inherited)" ""
	has_text "$MNT/file" text
	assert_equal "$(findmnt -n -o FSTYPE,SOURCE "$MNT")" "fuse.gdsfs $PWD/data, raw"
	assert_contains "$(findmnt -n -o OPTIONS "$MNT")" nosuid,nodev
	pid=$(daemon_pid)
	assert_equal "$(readlink "/proc/$pid/cwd")" /
	assert_equal "$(ps -o sid= -p "$pid" | xargs)" "$pid"
	assert_equal "$(find "/proc/$pid/fd" -lname '*/inherited')" ""
	unmount_gdsfs
}

@test "its descriptors are close-on-exec, and it raises its limit on them" {
	ulimit -Sn 200
	mount_gdsfs
	exec 8<"$MNT/file" 9<"$MNT"
	for info in "/proc/$DAEMON_PID"/fdinfo/*; do
		flags=$(awk '$1 == "flags:" { print $2 }' "$info") || continue
		((${info##*/} <= 2 || flags & 02000000)) || fail "$info has the flags $flags"
	done
	exec 8<&- 9<&-
	assert_equal "$(prlimit -p "$DAEMON_PID" -n -o SOFT --noheadings | xargs)" "$(ulimit -Hn)"
}

@test "wrong directories are named, and nothing is mounted" {
	refused "missing: No such file or directory; the backing" "$GDSFSD" missing "$MNT"
	refused "missing: No such file or directory; the mountpoint" "$GDSFSD" "$BACKING" missing
	refused "file: Not a directory" "$GDSFSD" "$BACKING/file" "$MNT"
	refused usage "$GDSFSD" "$BACKING"
	not is_mounted
}

@test "a directory can be mounted over itself" {
	mkdir "$BACKING/sub"
	mount_gdsfs --at "$BACKING"
	echo more >"$BACKING/sub/../new"
	assert_equal "$(cd "$BACKING" && find . | sort | xargs)" ". ./file ./new ./sub"
	is_mounted "$BACKING"
	unmount_gdsfs "$BACKING"
	has_text "$BACKING/new" more
}

@test "a directory can be mounted over its parent" {
	mkdir "$MNT/inner"
	echo text >"$MNT/inner/file"
	mount_gdsfs --backing "$MNT/inner"
	has_text "$MNT/file" text
}

@test "a mountpoint inside the backing directory is refused, by any path" {
	mkdir -p "$BACKING/a/b"
	ln -s "$BACKING/a" link
	refused "is inside the backing directory" "$GDSFSD" "$BACKING" "$BACKING/a/b"
	refused "is inside the backing directory" "$GDSFSD" "$BACKING" link/b
	refused "is inside the backing directory" "$GDSFSD" / "$MNT"
}

@test "the mount, bound into its backing directory, is a loop and no deadlock" {
	require_root
	mkdir "$BACKING/loop"
	mount_gdsfs
	mount --bind "$MNT" "$BACKING/loop"
	refused "Too many levels" timeout 10 ls "$MNT/loop/"
	has_text "$MNT/file" text
}

@test "a real .gdsfs is left untouched, hidden and reported" {
	mkdir "$BACKING/.gdsfs" "$BACKING/sub"
	touch "$BACKING/.gdsfs/mine" "$BACKING/sub/.gdsfs"
	mount_gdsfs
	assert_equal "$(cd "$MNT" && find . | sort | xargs)" ". ./file ./sub ./sub/.gdsfs"
	not mv -T "$MNT/sub" "$MNT/.gdsfs"
	assert_contains "$(cat "$MNT/.gdsfs/log")" "left untouched"
	[[ -e $BACKING/.gdsfs/mine ]]
}

@test "it mounts inside a user namespace" {
	require_user_mounts
	as_user alice unshare -Urm true || skip "needs user namespaces"
	chown -R "${TEST_UID[alice]}:${TEST_UID[alice]}" "$BACKING"
	as_user alice unshare -Urm sh -ec "
		$GDSFSD $BACKING $MNT
		trap 'umount $MNT' EXIT
		cp $MNT/file $MNT/copy" 3>&-
	has_text "$BACKING/copy" text
}

@test "SIGTERM saves mapped stores, answers waiters, unmounts and exits with 0" {
	mount_gdsfs -o passthrough=no
	fs-case dirty-mapping "$MNT" "$BACKING" 3>&- &
	wait_until test -e "$BACKING/ready"
	exec 8<"$BACKING/ready"
	flock 8
	flock "$MNT/ready" true 3>&- 8<&- &
	waiter=$!
	wait_until grep -qx gdsfs-lock -r --include=comm "/proc/$DAEMON_PID/task"
	kill -TERM "$DAEMON_PID"
	wait "$DAEMON_PID"
	not is_mounted
	not wait "$waiter"
	has_text "$BACKING/file" new
}

# unmount_both [USER]
unmount_both() {
	require_root
	for _ in 1 2 3; do
		mount -t tmpfs backing "$BACKING"
		mount_gdsfs ${1:+--as "$1"}
		kill -STOP "$DAEMON_PID"
		(sleep 0.1 && kill -CONT "$DAEMON_PID") 3>&- &
		${1:+as_user "$1"} gdsfs umount "$MNT"
		umount "$BACKING"
	done
}

@test "once gdsfs umount returns, the backing filesystem can be unmounted" {
	unmount_both
}

@test "the same holds for an ordinary user's mount" {
	unmount_both alice
}

@test "SIGTERM unmounts an ordinary user's mount" {
	mount_gdsfs --as alice
	kill -TERM "$DAEMON_PID"
	wait "$DAEMON_PID"
	not is_mounted
}

# kill_during_write_back [USER]
kill_during_write_back() {
	rm "$BACKING/file"
	mount_gdsfs ${1:+--as "$1"} -o passthrough=no
	${1:+as_user "$1"} fs-case dirty-transfers "$MNT" "$BACKING" 3>&- &
	client=$!
	is_waiting() {
		[[ -e $BACKING/ready ]] && grep -qs '^State:.D' "/proc/$DAEMON_PID"/task/*/status
	}
	wait_until is_waiting
	kill -KILL "$DAEMON_PID"
	wait_until --timeout 5 is_gone "$client" || { umount --force "$MNT" && false; }
	wait_until is_gone "$DAEMON_PID"
	wait_until not pgrep -x gdsfs-guard
}

@test "a daemon that is killed while it waits for the kernel leaves nobody hanging" {
	require_root
	kill_during_write_back
}

@test "nor does an ordinary user's, where the FUSE control filesystem is mounted" {
	require_user_mounts
	mountpoint -q /sys/fs/fuse/connections || mount -t fusectl none /sys/fs/fuse/connections
	kill_during_write_back alice
}

detach_lazily() {
	if ((EUID == 0)); then umount --lazy "$MNT"; else fusermount3 -uz "$MNT"; fi
}

@test "after a lazy detach it serves its open files beside a new mount, and then exits" {
	mount_gdsfs
	old=$DAEMON_PID
	exec 8>>"$MNT/file"
	detach_lazily
	mount_gdsfs 8>&-
	echo more >&8
	has_text "$MNT/file" $'text\nmore'
	exec 8>&-
	wait "$old"
	is_mounted
}

@test "stopping a detached daemon leaves its successor mounted" {
	mount_gdsfs
	old=$DAEMON_PID
	exec 8<"$MNT/file"
	detach_lazily
	mount_gdsfs 8<&-
	kill -TERM "$old"
	wait "$old"
	has_text "$MNT/file" text
}

@test "storage that does not answer holds up only its own callers" {
	mkdir -p slow/{1..30} "$BACKING/slow"
	mount_gdsfs --backing "$PWD/slow" --at "$BACKING/slow"
	slow=$DAEMON_PID
	mount_gdsfs
	for name in {1..30}; do
		exec {folder}<"$MNT/slow/$name"
		folders+=("$folder")
	done
	kill -STOP "$slow"
	for folder in "${folders[@]}"; do
		stat -f "/proc/self/fd/$folder" >/dev/null 3>&- &
	done
	has_threads() {
		(($(grep -rx --include=comm gdsfs-fuse "/proc/$DAEMON_PID/task" | wc -l) > $1))
	}
	wait_until has_threads 30
	assert_equal "$(timeout 10 cat "$MNT/file")" text
	kill -CONT "$slow"
	wait_until not has_threads 4
}

@test "a caller whose run of quick requests gets stuck holds up nobody else" {
	mount_gdsfs
	fs_case stuck-run
}

@test "with kernel passthrough, reads send the daemon no request" {
	make_file "$BACKING/file" 32M
	mount_gdsfs
	state=$(grep ^passthrough "$MNT/.gdsfs/engine")
	[[ $state == "passthrough available" ]] || skip "$state"
	before=$(requests_taken)
	cmp "$MNT/file" "$BACKING/file"
	(($(requests_taken) - before < 32)) # the daemon would be asked 64 times or more
}
