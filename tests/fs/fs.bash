# What the filesystem's suites share.
# shellcheck shell=bash

# The two ways by which data moves: kernel passthrough if it is available, and through the daemon.
# shellcheck disable=SC2034
DATA_PATHS=(passthrough=yes passthrough=no)

# fs_case NAME [USER]: runs a case of fs-case in a new folder of the mount.
fs_case() {
	local folder status=0 output

	folder=$(mktemp -d "$BACKING/case.XXXXXX")
	chmod 777 "$folder"
	output=$(timeout 60 ${2:+as_user "$2"} fs-case "$1" "$MNT/${folder##*/}" "$folder") || status=$?
	((status != 77)) || skip "$output"
	return "$status"
}

# on_both_paths COMMAND...: runs it on a new mount of each kind.
on_both_paths() {
	local option

	for option in "${DATA_PATHS[@]}"; do
		echo "with $option"
		mount_gdsfs -o "$option"
		"$@"
		unmount_gdsfs
	done
}

# symlink_race [USER]: the mount lies deeper than the backing directory, whose neighbour is the bait.
symlink_race() {
	local MNT=$SCRATCH/deeper/mnt

	mkdir -m 777 "$SCRATCH/outside"
	mount_gdsfs ${1:+-o allow_other}
	fs_case symlink-race "$@"
}

# limit_descriptors COUNT: for this test and all that it starts.
limit_descriptors() {
	ulimit -n "$1"
}

# At least the number of requests so far: the daemon takes each with a read.
requests_taken() {
	awk '$1 == "syscr:" { print $2 }' "/proc/$DAEMON_PID/io"
}

# refused TEXT COMMAND...: the command fails, and says TEXT.
refused() {
	local output

	! output=$(LC_ALL=C "${@:2}" 2>&1) || fail "not refused: ${*:2}" || return
	assert_contains "$output" "$1"
}

has_text() {
	assert_equal "$(cat "$1")" "$2"
}

# assert_stat PATH FORMAT EXPECTED
assert_stat() {
	assert_equal "$(stat -c "$2" "$1")" "$3"
}

# consistency SECONDS [USER]: runs the concurrent checker on the mount.
consistency() {
	timeout $(($1 + 60)) ${2:+as_user "$2"} fs-consistency "${TEST_SEED:-1}" "$1" "$MNT" "$BACKING"
}

# The daemon takes the kernel for one that cannot map a file whose writes go past its cache.
mount_as_on_old_kernel() {
	[[ $(ldd "$BUILD/tests/fs-case") != *tsan* ]] ||
		skip "ThreadSanitizer: it orders requests by the read that this replaces"
	LD_PRELOAD=$BUILD/tests/doubles/old-fuse.so mount_gdsfs -o passthrough=no
}
