#!/usr/bin/env bats
# Appends land whole and at the end, though FUSE cuts them into parts and drops their flags.

load ../helpers
load fs

@test "the parts of a large asynchronous append land in order, also after a resize behind the mount" {
	limit_descriptors 1024 # which leaves a file fewer threads than the append has parts
	on_both_paths fs_case append-large-buffered
}

@test "so do those of one with O_DIRECT" {
	limit_descriptors 1024
	on_both_paths fs_case append-large-direct
}

@test "appends by O_APPEND, RWF_APPEND and ioctl never overwrite each other" {
	on_both_paths fs_case appends-of-all-kinds
}

@test "nor do they on an ordinary user's mount, or where writes go through the cache" {
	mount_gdsfs --as alice
	fs_case appends-of-all-kinds alice
	unmount_gdsfs
	mount_as_on_old_kernel
	fs_case appends-of-all-kinds
}

@test "what an ioctl has appended can be overwritten while others append" {
	on_both_paths fs_case patch-beside-transfers
}

@test "RWF_APPEND finds the end of a file that was resized behind the mount before the open" {
	on_both_paths fs_case flag-after-change-behind
}

@test "RWF_NOAPPEND is refused, not appended" {
	on_both_paths fs_case no-append-is-refused
}

@test "no append is refused while the file is resized on the mount and behind it" {
	on_both_paths fs_case appends-beside-resizes
	on_both_paths fs_case append-after-overwrite-and-cut
}

@test "an append lands at the end after a large one has filled the disk" {
	require_root
	mount -t tmpfs -o size=3m tmpfs "$BACKING"
	head -c 1M /dev/zero >"$BACKING/ballast"
	mount_gdsfs
	fs_case append-after-failed-parts
}
