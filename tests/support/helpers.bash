# What the suites of C cases load, on top of the common helpers.
# shellcheck shell=bash disable=SC2034

# shellcheck source=tests/helpers.bash
source "$ROOT/tests/helpers.bash"

DOUBLES=$BUILD/tests/doubles

# Each test has GPUs of its own, so that it sees no other test's contexts and imports.
setup() {
	common_setup
	export CUDA_DOUBLE_DIR=$SCRATCH/gpus FAULT_GATE=$SCRATCH/work/faults DAEMON_PID
	TSAN_OPTIONS+=:atexit_sleep_ms=0
	mkdir -m 777 "$CUDA_DOUBLE_DIR"
	if [[ ${GDSFS_TEST_SANDBOX-} ]]; then
		mount -t tmpfs -o mode=777 gpus "$CUDA_DOUBLE_DIR"
	fi
}

# cases COMMAND...: runs a program of cases, and skips the test if it skipped them all.
cases() {
	local status=0

	"$@" >"$SCRATCH/cases.log" 2>&1 3>&- || status=$?
	((status != 77)) || skip "$(sed -n 's/^skipped: //p;T;q' "$SCRATCH/cases.log")"
	if [[ ${GDSFS_TEST_VERBOSE-} ]]; then
		sed 's/^/# /' "$SCRATCH/cases.log" >&3
	elif ((status != 0)); then
		grep -v '^passed' "$SCRATCH/cases.log" | tail -n 60
	fi
	return "$status"
}

# Shows $BACKING at $SCRATCH/faultfs.
mount_faultfs() {
	need_fuse
	mkdir "$SCRATCH/faultfs"
	"$DOUBLES/faultfs" "$BACKING" "$SCRATCH/faultfs" -f 3>&- &
	disown # it ends when it is unmounted
	wait_until mountpoint -q "$SCRATCH/faultfs"
}

# mount_on_faultfs [ARGUMENT...]
mount_on_faultfs() {
	mount_faultfs
	mount_gdsfs --backing "$SCRATCH/faultfs" -o threads=4,chunk_size=256K "$@"
}

# evict FILE: takes it out of the page cache, or skips the test.
evict() {
	[[ $(stat -f -c %T "$1") != tmpfs ]] || skip "the filesystem keeps its files in memory"
	sync "$1"
	dd if="$1" iflag=nocache count=0 status=none
}

# claims KIND [PID]: the lines of gpu-claims.
claims() {
	"$DOUBLES/gpu-claims" | awk -v kind="$1" -v pid="${2-}" '$1 == kind && (!pid || $3 == pid)'
}

# skip_under_tsan WHY
skip_under_tsan() {
	[[ $(ldd "$BUILD/tests/transfer") != *tsan* ]] || skip "ThreadSanitizer: $1"
}
