# Writes through the raw ioctls.
# bats file_tags=gpu

load ../support/helpers

# Makes $BACKING an ext4 of 24 MiB that every user may write to. Arguments go to mkfs, and
# $DISK_OPTIONS to mount.
small_disk() {
	require_root
	require_command mkfs.ext4
	truncate -s 24M "$SCRATCH/disk"
	mkfs.ext4 -q -b 4096 -O ^has_journal "$@" "$SCRATCH/disk"
	mount -o "loop${DISK_OPTIONS:+,$DISK_OPTIONS}" "$SCRATCH/disk" "$BACKING" ||
		skip "the kernel lacks loop devices, ext4 or quotas"
	chmod 1777 "$BACKING"
}

@test "writes change exactly the range asked for" {
	mount_gdsfs
	cases ioctl-cases writes
}

@test "the kernel's own cache of the mount stays right, without passthrough too" {
	mount_gdsfs -o passthrough=no
	cases ioctl-cases read_stat_and_mmap_on_the_mount_see_a_write \
		a_longer_file_is_seen_without_a_stat \
		earlier_stores_to_a_mapping_neither_undo_a_write_nor_get_lost \
		a_read_sees_stores_to_a_shared_mapping \
		a_read_by_name_sees_stores_to_a_shared_mapping \
		an_append_ignores_its_offset_and_keeps_its_order \
		setxattr_writes_a_range_or_appends_it
}

@test "a user's write fills a disk only as far as that user may" {
	small_disk -m 40
	mount_gdsfs -o allow_other
	cases as_user alice ioctl-cases a_full_disk_gets_enospc_with_a_true_count
}

@test "a user's write is charged to that user's quota" {
	require_command setquota
	DISK_OPTIONS=usrquota small_disk -O quota
	setquota -u "${TEST_UID[alice]}" 0 12M 0 0 "$BACKING"
	mount_gdsfs -o allow_other
	cases as_user alice ioctl-cases a_full_quota_gets_edquot_with_a_true_count
}
