#!/usr/bin/env bats
# On a shared mount, each user has exactly their own rights.

load ../helpers
load fs

setup() {
	common_setup
	require_root
	ALICE=${TEST_UID[alice]} BOB=${TEST_UID[bob]}
	chmod 1777 "$BACKING"
}

# add_file NAME OWNER:GROUP MODE
add_file() {
	echo text >"$BACKING/$1"
	chown "$2" "$BACKING/$1"
	chmod "$3" "$BACKING/$1"
}

# append_as USER PATH
append_as() {
	echo more | as_user "$1" tee -a "$2" >/dev/null
}

@test "without allow_other, the mount is its owner's alone" {
	mount_gdsfs
	refused "Permission denied" as_user alice ls "$MNT"
}

@test "owner, supplementary groups and ACLs decide who reads and writes" {
	add_file team "0:$TEAM_GID" 660
	add_file all-but-team "0:$TEAM_GID" 604
	add_file by-acl 0:0 600
	setfacl -m "g:$OTHER_GID:rw" "$BACKING/by-acl"
	mount_gdsfs -o allow_other
	append_as alice "$MNT/team"
	refused "Permission denied" as_user carol cat "$MNT/team"
	as_user carol cat "$MNT/all-but-team"
	refused "Permission denied" as_user bob cat "$MNT/all-but-team"
	append_as bob "$MNT/by-acl"
	refused "Permission denied" as_user alice cat "$MNT/by-acl"
	setfacl -m "u:$ALICE:r" "$MNT/by-acl"
	as_user alice cat "$MNT/by-acl"
}

@test "a caller with thousands of groups has them all" {
	add_file file 0:72000 040
	mount_gdsfs -o allow_other
	setpriv --reuid "$ALICE" --regid "$ALICE" --groups "$(seq -s, 70001 72000)" cat "$MNT/file"
}

@test "a right that is withdrawn behind the mount is gone at the next open" {
	add_file file 0:0 644
	mount_gdsfs -o allow_other
	as_user alice cat "$MNT/file"
	chmod 600 "$BACKING/file"
	refused "Permission denied" as_user alice cat "$MNT/file"
}

@test "an immutable mount too refuses a right that is withdrawn, by mode, group or ACL" {
	for name in mode group acl open; do
		add_file $name "root:$ALICE" 644
	done
	mount_gdsfs -o allow_other,immutable
	as_user alice cat "$MNT"/{mode,group,acl}
	chmod 600 "$BACKING/mode"
	chmod 604 "$BACKING/group"
	setfacl -m "u:$ALICE:-" "$BACKING/acl"
	for name in mode group acl; do
		refused "Permission denied" as_user alice cat "$MNT/$name"
	done
	assert_equal "$(as_user alice cat "$MNT/open")" text
	assert_equal "$(as_user bob cat "$MNT"/{group,acl} | xargs)" "text text"
}

@test "capabilities count, but not those from a user namespace of the caller's own" {
	add_file file 0:0 600
	mount_gdsfs -o allow_other
	setpriv --reuid "$ALICE" --regid "$ALICE" --clear-groups --inh-caps +dac_read_search \
		--ambient-caps +dac_read_search cat "$MNT/file"
	as_user alice unshare -Ur true || skip "needs user namespaces"
	chmod 644 "$MNT/file"
	stat "$MNT/file"
	chmod 600 "$BACKING/file"
	refused "Permission denied" as_user alice unshare -Ur cat "$MNT/file"
}

@test "new files get the caller's owner and umask, the folder's group and its default ACL" {
	mkdir "$BACKING"/{plain,setgid,acl} reference
	chgrp "$TEAM_GID" "$BACKING/setgid"
	chmod 777 "$BACKING"/{plain,acl}
	chmod 2770 "$BACKING/setgid"
	setfacl -d -m "u:$BOB:rwx,o::r" "$BACKING/acl"
	cp -a "$BACKING"/* reference/
	mount_gdsfs -o allow_other
	for folder in {"$MNT",reference}/{plain,setgid,acl}; do
		as_user alice env -C "$folder" sh -ec \
			'umask 027; touch file; mkdir folder; mkfifo fifo; ln -s file link; ln file hard'
	done
	describe() {
		(cd "$1" && find ./*/ -printf '%p %U:%G %m\n' | sort && getfacl -n ./*/{file,folder})
	}
	assert_equal "$(describe "$BACKING")" "$(describe reference)"
	assert_equal "$(describe "$MNT")" "$(describe reference)"
	assert_stat "$MNT/setgid/folder" '%u:%g %a' "$ALICE:$TEAM_GID 2750"
	append_as bob "$MNT/acl/file"
}

@test "users who create at once never get each other's owner or umask" {
	mount_gdsfs -o allow_other
	as_user alice bash -c "umask 077; touch $MNT/alice-{1..300}" &
	job=$!
	as_user bob bash -c "umask 002; touch $MNT/bob-{1..300}"
	wait "$job"
	assert_equal "$(stat -c '%u %a' "$BACKING"/alice-* | sort -u)" "$ALICE 600"
	assert_equal "$(stat -c '%u %a' "$BACKING"/bob-* | sort -u)" "$BOB 664"
}

@test "only the owner changes a mode, a group or a name in a sticky folder" {
	add_file file "$ALICE:$ALICE" 666
	mount_gdsfs -o allow_other
	refused "not permitted" as_user bob chmod 600 "$MNT/file"
	refused "not permitted" as_user bob rm "$MNT/file"
	refused "not permitted" as_user bob touch -d 2020-01-01 "$MNT/file"
	refused "not permitted" as_user alice chgrp "$OTHER_GID" "$MNT/file"
	as_user alice chgrp "$TEAM_GID" "$MNT/file"
	as_user bob touch "$MNT/file"
	as_user bob truncate -s 1 "$MNT/file"
	assert_stat "$BACKING/file" '%g %a %s' "$TEAM_GID 666 1"
}

@test "a stranger's write succeeds, and clears setuid bits and file capabilities" {
	for option in "${DATA_PATHS[@]}"; do
		add_file written 0:0 6777
		add_file truncated 0:0 4777
		add_file capable 0:0 777
		setfattr -n security.capability -v 0x0100000200200000000000000000000000000000 \
			"$BACKING/capable"
		mount_gdsfs -o "allow_other,$option"
		refused "not permitted" as_user bob chmod u-s "$MNT/written"
		exec 8<"$MNT/written" # root is the first to open it
		append_as bob "$MNT/written"
		exec 8<&-
		as_user bob cp /dev/null "$MNT/truncated"
		append_as bob "$MNT/capable"
		assert_equal "$(stat -c %a {"$BACKING","$MNT"}/{written,truncated} | sort -u)" 777
		refused "No such attribute" getfattr -n security.capability "$BACKING/capable"
		unmount_gdsfs
	done
}

@test "users cannot write into the blocks that are reserved for root" {
	require_command mkfs.ext4
	truncate -s 16M image
	mkfs.ext4 -q -m 50 image
	mount -o loop image "$BACKING" || skip "needs a loop device"
	chmod 1777 "$BACKING"
	for option in "${DATA_PATHS[@]}"; do
		mount_gdsfs -o "allow_other,$option"
		refused "No space left" as_user alice dd if=/dev/zero of="$MNT/file" bs=1M count=10
		: >"$MNT/file"
		# Her own reader is the first to open it, and so decides the credentials.
		# shellcheck disable=SC2016
		refused "No space left" as_user alice sh -c \
			'exec 8<"$0" && dd if=/dev/zero of="$0" bs=1M count=10' "$MNT/file"
		dd if=/dev/zero of="$MNT/root" bs=1M count=4
		unmount_gdsfs
		rm "$BACKING"/{file,root}
	done
}

@test "trusted xattrs and device nodes stay root's" {
	add_file file "$ALICE:$ALICE" 644
	setfattr -n trusted.a -v 1 "$BACKING/file"
	mount_gdsfs -o allow_other
	assert_contains "$(getfattr -m - "$MNT/file")" trusted.a
	assert_equal "$(as_user alice getfattr -m ^trusted "$MNT/file")" ""
	refused "not permitted" as_user alice mknod "$MNT/null" c 1 3
	mknod -m 666 "$MNT/null" c 1 3
	assert_stat "$BACKING/null" %t:%T 1:3
}

@test "setuid bits and devices have no effect unless asked for" {
	cp /usr/bin/id "$BACKING/"
	chmod 4711 "$BACKING/id" # to run it takes no right to read it
	mknod -m 666 "$BACKING/null" c 1 3
	mount_gdsfs -o allow_other
	assert_equal "$(as_user alice "$MNT/id" -u)" "$ALICE"
	refused "Permission denied" as_user alice cat "$MNT/id"
	refused "Permission denied" cat "$MNT/null"
	unmount_gdsfs
	mount_gdsfs -o allow_other,suid,dev
	assert_equal "$(as_user alice "$MNT/id" -u)" 0
	cat "$MNT/null"
}

@test "a backing filesystem without ACLs serves other users" {
	mount -t ramfs -o mode=755 ramfs "$BACKING"
	add_file file 0:0 644
	mount_gdsfs -o allow_other
	as_user alice cat "$MNT/file"
}

@test "a file that is created without permissions is usable by its descriptor" {
	mount_gdsfs -o allow_other
	fs_case read-only-creation bob
	unmount_gdsfs
	mount_gdsfs --as alice
	fs_case read-only-creation alice
}

@test "swapped symlinks and replaced files are safe for other users too" {
	symlink_race bob
	mount_gdsfs -o allow_other
	fs_case replacement-race bob
}

@test "one user's open files leave room for another's" {
	add_file file 0:0 644
	limit_descriptors 256
	mount_gdsfs -o allow_other
	# shellcheck disable=SC2016
	as_user alice bash -c 'while exec {fd}<"$0"; do :; done; touch full; exec sleep 60' \
		"$MNT/file" 2>errors 3>&- &
	wait_until test -e full
	assert_contains "$(cat errors)" "Too many open files in system"
	as_user bob cat "$MNT/file"
}

@test "an ordinary user's shared mount never gives others a file of that user's" {
	add_file file "$ALICE:$ALICE" 644
	mount_gdsfs --as alice -o allow_other
	as_user bob cat "$MNT/file"
	refused "Permission denied" append_as bob "$MNT/file"
	refused "not permitted" as_user bob touch "$MNT/new"
	refused "not permitted" as_user bob mkdir "$MNT/new"
}

@test "from outside the daemon's pid namespace, root is served and other users are refused" {
	add_file file 0:0 644
	unshare --pid --fork gdsfs mount "$BACKING" "$MNT" -o allow_other --foreground 3>&- &
	wait_until is_mounted
	has_text "$MNT/file" text
	refused "Permission denied" as_user alice cat "$MNT/file"
}
