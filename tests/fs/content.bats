#!/usr/bin/env bats
# A file has one content, however it is written and however it is read.

load ../helpers
load fs

@test "the checker accepts a plain directory" {
	MNT=$BACKING consistency 1
}

@test "concurrent reads, writes, mappings and transfers agree, with passthrough and without" {
	on_both_paths consistency 3
}

@test "they agree for another user, and on an ordinary user's mount" {
	require_user_mounts
	chmod 777 "$BACKING"
	mount_gdsfs -o allow_other,passthrough=no
	consistency 2 bob
	unmount_gdsfs
	mount_gdsfs --as alice
	consistency 3 alice
}

@test "they agree where writes go through the cache, as before Linux 6.6" {
	mount_as_on_old_kernel
	consistency 3
}

@test "a store counts as data for stat, SEEK_DATA and copy_file_range" {
	on_both_paths fs_case stores-are-data
}

@test "sendfile from a file that appends sees another descriptor's write" {
	on_both_paths fs_case sendfile-from-appender
	on_both_paths fs_case sendfile-from-later-appender
}

@test "a file that is being appended to is read past the cache" {
	mount_gdsfs -o passthrough=no
	fs_case reader-of-growing-file
}

@test "a reader that opened first sees no zeros, however the file grows" {
	mount_gdsfs -o passthrough=no
	for way in appender new-appenders pwrite transfers; do
		fs_case "follow-$way"
	done
}

@test "an append waits for such a reader that gets no CPU" {
	mount_gdsfs -o passthrough=no
	fs_case follow-starved
}

@test "it sees none with passthrough, or on an ordinary user's mount" {
	mount_gdsfs
	fs_case follow-appender
	unmount_gdsfs
	mount_gdsfs --as alice
	fs_case follow-appender alice
}

@test "it sees none where writes go through the cache, as before Linux 6.6" {
	mount_as_on_old_kernel
	fs_case follow-appender
	fs_case follow-pwrite
}

@test "appends beside stores to the last page, and their write-backs, lose no byte" {
	on_both_paths fs_case append-beside-stores
}

@test "stat, seek, chmod and touch take nothing from a read into a mapping" {
	on_both_paths fs_case looks-beside-read-into-mapping
}

@test "a read of a read-only file into a mapping loses nothing to opens, mappings and writes" {
	on_both_paths fs_case drops-beside-cached-read
}

@test "a store changes the time by msync, and undoes no time or mode that was set after it" {
	on_both_paths fs_case stores-and-times
}

@test "a store neither overwrites what was appended behind the mount, nor regrows the file" {
	on_both_paths fs_case store-beside-append-behind
}

@test "what a write could not put into the file is in no mapping either, also before Linux 6.6" {
	require_root
	mount -t tmpfs -o size=1m tmpfs "$BACKING"
	mount_gdsfs -o passthrough=no
	fs_case failed-writes-beside-mapping
	unmount_gdsfs
	mount_as_on_old_kernel
	fs_case failed-writes-beside-mapping
}

@test "readers of a log that grows behind the mount see no zeros" {
	on_both_paths fs_case tail-of-append-behind
}

@test "RWF_DSYNC reaches the backing filesystem" {
	mkdir faultfs
	"$BUILD/tests/doubles/faultfs" "$BACKING" faultfs -f 3>&- &
	wait_until mountpoint -q faultfs
	mount_gdsfs --backing "$PWD/faultfs"
	fs-case synchronous-write "$MNT" "$BACKING"
}

@test "with -o sync, so does every write and transfer" {
	mkdir faultfs
	touch "$BACKING"/cached-{plain,process,mount}
	echo text >input
	"$BUILD/tests/doubles/faultfs" "$BACKING" faultfs -f 3>&- &
	wait_until mountpoint -q faultfs
	mount_gdsfs --backing "$PWD/faultfs" -o sync
	echo text 1<>"$MNT/cached-plain"
	for via in process mount; do
		GDSFS_OPTIONS=via=$via gdsfs write "$MNT/cached-$via" --buffer host --input input
	done
	getfattr -n user.synced "$BACKING"/cached-*
	assert_contains "$(grep ^passthrough "$MNT/.gdsfs/engine")" unavailable
}

@test "a transfer can be told to inotify's watchers" {
	on_both_paths fs_case notified-transfer
}

@test "the library tells them of its transfers" {
	require_command inotifywait
	echo old >"$BACKING/file"
	mount_gdsfs
	inotifywait --timeout 20 -e modify "$MNT/file" >events 2>setup 3>&- &
	watcher=$!
	wait_until grep -q established setup
	echo new | GDSFS_OPTIONS=via=mount gdsfs write "$MNT/file" --buffer host --input -
	wait "$watcher"
	assert_contains "$(cat events)" MODIFY
}

@test "the library's appends in process and by the mount never overwrite each other" {
	touch "$BACKING/file"
	mount_gdsfs -o passthrough=no
	for via in process mount; do
		for _ in {1..40}; do
			echo "$via" | GDSFS_OPTIONS=via=$via gdsfs write "$MNT/file" -q --append --buffer host --input -
		done 3>&- &
		writers+=($!)
	done
	wait "${writers[@]}"
	assert_equal "$(sort "$BACKING/file" | uniq -c | xargs)" "40 mount 40 process"
}

@test "a memfd of 1 GiB pages is accepted" {
	mount_gdsfs
	fs_case gigantic-pages
}
