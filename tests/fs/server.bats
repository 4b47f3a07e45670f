#!/usr/bin/env bats
# Over a file server: its own rules on rights, errors at close, hidden names, and no answer at all.

load ../helpers
load fs

setup() {
	common_setup
	require_root
	need_fuse
	ALICE=${TEST_UID[alice]} SERVER=$SCRATCH/server
	mkdir -m 1777 "$SERVER"
	"$BUILD/tests/doubles/serverfs" "$SERVER" "$BACKING" 3>&- &
	disown # it ends when it is unmounted
	wait_until mountpoint -q "$BACKING"
}

teardown() {
	[[ ! ${SERVER-} ]] || rm -f "$SERVER"/{STUCK,DOWN}
	common_teardown
}

# server_case NAME [USER]
server_case() {
	timeout -k 1 60 ${2:+as_user "$2"} fs-case "$1" "$MNT" "$SERVER" 3>&- &
	# A caller that cannot be killed would keep a plain wait for good.
	wait_until --timeout 70 is_gone $!
	wait $!
}

# answers COMMAND...: it succeeds, in time.
answers() {
	"$@" >/dev/null 3>&- &
	wait_until is_gone $!
	wait $!
}

holds_gpu_memory() {
	find "/proc/$DAEMON_PID/fd" -lname '*gpu-memory*' | grep -q .
}

@test "a folder that the server closes to a user stays closed after another has entered it" {
	mkdir -p "$SERVER/folder/inner"
	echo secret | tee "$SERVER"/folder/{file,inner/file}
	setfacl -m "u:${TEST_UID[bob]}:-" "$SERVER/folder"
	for options in allow_other allow_other,immutable; do
		mount_gdsfs -o $options
		for path in file inner/file; do
			as_user alice ls -lR "$MNT"
			as_user alice cat "$MNT/folder/$path"
			refused "Permission denied" as_user bob cat "$MNT/folder/$path"
			refused "Permission denied" as_user bob stat "$MNT/folder/$path"
		done
		refused "Permission denied" as_user bob stat "$MNT/folder/inner"
		refused "Permission denied" as_user bob ls "$MNT/folder/inner"
		refused "Permission denied" as_user bob env -C "$MNT/folder/inner" true
		as_user alice cat "$MNT/folder/inner/file"
		unmount_gdsfs
	done
}

@test "a lookup that is refused to root takes no working directory and no mount from the owner" {
	mkdir -p "$SERVER/home/run/scratch"
	chown -R "$ALICE" "$SERVER/home"
	mount_gdsfs -o allow_other
	mount -t tmpfs scratch "$MNT/home/run/scratch"
	chmod 700 "$SERVER/home"
	mkfifo -m 666 go
	# shellcheck disable=SC2016
	as_user alice sh -c 'exec 4<go >where && cd "$0" && cat <&4 && /bin/pwd' "$MNT/home/run" 3>&- &
	exec 8>go
	has_entered() {
		[[ $(readlink "/proc/$1/cwd") == "$MNT/home/run" ]]
	}
	wait_until has_entered $!
	refused "Permission denied" stat "$MNT/home/run"
	exec 8>&-
	wait $!
	has_text where "$MNT/home/run"
	assert_contains "$(list_mounts)" "tmpfs $MNT/home/run/scratch"
	chmod 755 "$SERVER/home"
}

@test "with root squashed, users reach their files by group, by transfer and by xattr" {
	mkdir -m 770 "$SERVER/team"
	chgrp "$TEAM_GID" "$SERVER/team"
	mount_gdsfs -o allow_other
	as_user alice sh -c "umask 077 && echo text >$MNT/team/file && echo new >$MNT/team/file"
	assert_equal "$(as_user alice cat "$MNT/team/file")" new
	assert_equal "$(as_user alice gdsfs read "$MNT/team/file" -q --buffer host --output -)" new
	assert_contains "$(as_user alice getfattr -n user.gdsfs.route "$MNT/team/file")" staged
	as_user alice fs-case growth "$MNT/team" "$SERVER/team"
	refused "Permission denied" as_user carol cat "$MNT/team/file"
}

@test "an error that the server reports only at close fails the transfer" {
	mount_gdsfs -o allow_other
	server_case late-errors alice
}

@test "a pin keeps no deleted file under a hidden name" {
	mkdir -m 777 "$SERVER"/{through,behind}
	make_file "$SERVER/through/file" 2M
	make_file "$SERVER/behind/file" 2M
	mount_gdsfs
	gdsfs pin -q "$MNT"/{through,behind}
	rm "$MNT/through/file" "$BACKING/behind/file"
	wait_until rmdir "$SERVER"/through
	wait_until rmdir "$SERVER"/behind
	counter_is pinned_bytes 0
}

@test "nor does a worker's pin" {
	require_double
	mkdir -m 777 "$SERVER"/{through,behind} gpus
	make_file "$SERVER/through/file" 2M
	make_file "$SERVER/behind/file" 2M
	export CUDA_DOUBLE_DIR=$PWD/gpus
	mount_gdsfs
	gdsfs pin -q --gpu 0 "$MNT"/{through,behind}
	rm "$MNT/through/file" "$BACKING/behind/file"
	wait_until rmdir "$SERVER"/through
	wait_until rmdir "$SERVER"/behind
}

@test "whatever a caller does with a stuck file, it can be killed" {
	mount_gdsfs -o passthrough=no
	server_case killable
}

@test "a killed caller's write never lands on a later one" {
	mount_gdsfs -o passthrough=no
	server_case killed-write-lands-first
}

@test "nor do the parts of a killed caller's append" {
	mount_gdsfs -o passthrough=no
	server_case killed-append-lands-first
}

@test "more callers of a stuck file than threads hold up no other file, and are served in the end" {
	limit_descriptors 1024
	mount_gdsfs -o passthrough=no
	server_case crowd
}

@test "a stuck file holds up no listing and no other user's pins" {
	make_file "$SERVER/stuck" 2M
	make_file "$SERVER/healthy" 2M
	mount_gdsfs -o allow_other
	gdsfs pin -q "$MNT/stuck"
	touch "$SERVER/STUCK"
	sleep 1.2 # until the pin's sweep has met it
	answers ls -f "$MNT"
	answers as_user alice gdsfs pin -q "$MNT/healthy"
	rm "$SERVER/healthy"
	wait_until counter_is pinned_bytes 2097152
}

@test "release and unmounting free resident copies at once, also that of a stuck file" {
	require_double
	make_file "$SERVER/stuck" 1M
	make_file "$SERVER/healthy" 1M
	export CUDA_DOUBLE_DIR=$PWD/gpus
	mount_gdsfs
	for way in release umount; do
		rm -f "$SERVER/STUCK"
		gdsfs pin -q --gpu 0 --resident "$MNT"/{healthy,stuck}
		wait_until counter_is workers 0
		holds_gpu_memory
		touch "$SERVER/STUCK"
		[[ $way == release ]] || sleep 1.2 # until the sweep has met it
		answers gdsfs $way "$MNT"
		wait_until not holds_gpu_memory
	done
}

@test ".gdsfs answers while the whole server is down, however many wait for that" {
	limit_descriptors 256
	mount_gdsfs -o allow_other
	touch "$SERVER/DOWN"
	for name in {1..30}; do
		stat "$MNT/$name" 3>&- &
	done
	sleep 1.2 # until the root's attributes have expired
	answers cat "$MNT/.gdsfs/stats"
	answers as_user alice cat "$MNT/.gdsfs/metrics"
}

@test "a submount that is down holds up nothing in its parent" {
	mkdir -p local/server
	echo text >local/file
	mount --bind "$BACKING" local/server
	mount_gdsfs --backing "$PWD/local"
	touch "$SERVER/DOWN"
	stat "$MNT/server/file" 3>&- &
	waiter=$!
	answers ls -f "$MNT"
	answers touch "$MNT/new"
	answers gdsfs read "$MNT/file" --buffer host
	kill "$waiter"
	wait_until is_gone "$waiter"
}

@test "SIGTERM ends a daemon whose storage is stuck, and frees its callers" {
	mountpoint -q /sys/fs/fuse/connections || mount -t fusectl none /sys/fs/fuse/connections
	touch "$SERVER/stuck" "$SERVER/STUCK"
	mount_gdsfs
	stat "$MNT/stuck" 3>&- &
	waiter=$!
	sleep 0.3
	kill -TERM "$DAEMON_PID"
	wait_until --timeout 20 is_gone "$waiter"
	not is_mounted
}

@test "so it does while a worker is stuck in making a resident copy" {
	require_double
	mountpoint -q /sys/fs/fuse/connections || mount -t fusectl none /sys/fs/fuse/connections
	make_file "$SERVER/stuck" 1M
	touch gate
	export CUDA_DOUBLE_DIR=$PWD/gpus
	CUDA_DOUBLE_HANG=cuMemCreate CUDA_DOUBLE_WHILE=$PWD/gate mount_gdsfs
	gdsfs pin --gpu 0 --resident "$MNT/stuck" 3>&- &
	waiter=$!
	wait_until counter_is workers 1
	touch "$SERVER/STUCK"
	rm gate
	sleep 0.3
	kill -TERM "$DAEMON_PID"
	wait_until --timeout 20 is_gone "$waiter"
	not is_mounted
}

@test "the guard of an unmounted daemon leaves alone the mount that has its device number" {
	make_file "$SERVER/stuck" 2M
	echo text >"$SERVER/file"
	mount_gdsfs
	old=$DAEMON_PID guard=$(pgrep -P "$DAEMON_PID" -x gdsfs-guard) device=$(stat -c %d "$MNT")
	gdsfs pin -q "$MNT/stuck"
	touch "$SERVER/STUCK"
	sleep 1.2
	umount "$MNT"
	mount_gdsfs
	[[ $(stat -c %d "$MNT") == "$device" ]] || skip "another mount has taken the number"
	kill -KILL "$old"
	wait_until is_gone "$guard"
	has_text "$MNT/file" text
}
