# What every bats suite loads: a scratch folder, mounts that always go away, users, and polling.
#
# Each test starts in the empty folder $SCRATCH/work, and has $BACKING and $MNT, both empty.
# $ROOT is the checkout. $BUILD is a copy of the build that every user can read; its bin/ and
# tests/ are on the PATH. A suite with a setup or teardown of its own calls the common_ one.
# shellcheck shell=bash disable=SC2034

bats_require_minimum_version 1.7.0

if [[ ! ${SUITE_DIR-} ]]; then
	echo "Run this suite with: tests/run $BATS_TEST_FILENAME" >&2
	exit 1
fi

# shellcheck source=tests/runner/users.bash
source "$ROOT/tests/runner/users.bash"

setup() {
	common_setup
}

teardown() {
	common_teardown
}

common_setup() {
	SCRATCH=$(mktemp -d "$SUITE_DIR/test.XXXXXX")
	BACKING=$SCRATCH/backing
	MNT=$SCRATCH/mnt
	DAEMON_LOG=$SCRATCH/daemon.log
	TIMER_JOB=$(jobs -p) # in which bats times the test
	export SCRATCH BACKING MNT
	chmod 755 "$SCRATCH"
	mkdir "$BACKING" "$MNT"
	mkdir -m 1777 "$SCRATCH/work"
	cd "$SCRATCH/work" || return
}

# Unmounts everything under $SCRATCH, whoever mounted it. Fails if a daemon has to be killed.
common_teardown() {
	local pid status=0

	[[ ${SCRATCH-} ]] || return 0
	cd /
	for pid in $(jobs -p); do
		[[ $pid == "$TIMER_JOB" ]] || grep -qsx gdsfsd "/proc/$pid/comm" ||
			kill -KILL "$pid" 2>/dev/null || true
	done
	detach_all
	for pid in $(daemon_pids); do
		# Only if it is stopped: SIGCONT hangs LeakSanitizer's check at exit.
		! grep -qs '^State:.T' "/proc/$pid/status" || kill -CONT "$pid"
		wait_until --timeout 5 is_gone "$pid" 2>/dev/null || kill "$pid" 2>/dev/null || true
		wait_until is_gone "$pid" || { status=1 && kill -KILL "$pid"; }
	done
	[[ ! -s $DAEMON_LOG ]] || tail -n 30 "$DAEMON_LOG" # bats shows it for a failed test
	((EUID == 0)) || chmod -R u+rwX "$SCRATCH" 2>/dev/null || true
	rm -rf --one-file-system "$SCRATCH" 2>/dev/null || true
	return "$status"
}

# Checks.

fail() {
	echo "$*" >&2
	return 1
}

# assert_equal ACTUAL EXPECTED
assert_equal() {
	[[ $1 == "$2" ]] || fail "expected '$2', got '$1'"
}

# assert_contains TEXT PART
assert_contains() {
	[[ $1 == *"$2"* ]] || fail "expected to find '$2' in: $1"
}

# wait_until [--timeout SECONDS] COMMAND...: polls until COMMAND succeeds, for 10 s by default.
wait_until() {
	local seconds=10 deadline

	[[ $1 == --timeout ]] && seconds=$2 && shift 2
	deadline=$((${EPOCHREALTIME/./} + seconds * 1000000))
	until "$@"; do
		((${EPOCHREALTIME/./} < deadline)) || fail "still false after $seconds s: $*" || return
		sleep 0.02
	done
}

# not COMMAND...: unlike `!`, it fails a test, and can be given to wait_until.
not() {
	! "$@"
}

# Reasons to skip.

require_root() {
	[[ ${GDSFS_TEST_SANDBOX-} ]] || skip "needs root"
}

# Mounting as a test user.
require_user_mounts() {
	require_root
	require_command fusermount3
}

require_command() {
	command -v "$1" >/dev/null || skip "needs $1"
}

require_gpu() {
	[[ $GDSFS_TEST_GPU ]] || skip "needs a GPU"
}

require_double() {
	[[ ! $GDSFS_TEST_GPU ]] || skip "needs the driver double"
}

# Mounts.

# Without FUSE a test fails: a skip would let a run pass that has tested nothing.
need_fuse() {
	[[ -c /dev/fuse ]] ||
		fail "/dev/fuse is missing: run 'modprobe fuse', or give the container --device /dev/fuse" ||
		return
	[[ -r /dev/fuse && -w /dev/fuse ]] ||
		fail "/dev/fuse is closed to this user: run 'chmod 666 /dev/fuse' as root"
}

# mount_gdsfs [--as USER] [--backing DIR] [--at DIR] [ARGUMENT...]
# Mounts $BACKING at $MNT and sets DAEMON_PID. The daemon's output goes to $DAEMON_LOG.
# With --as, that user mounts, and is given both folders.
mount_gdsfs() {
	local backing=$BACKING mountpoint=$MNT user='' before

	need_fuse || return
	while [[ ${1-} =~ ^--(as|backing|at)$ ]]; do
		case $1 in
		--as) user=$2 ;;
		--backing) backing=$2 ;;
		--at) mountpoint=$2 ;;
		esac
		shift 2
	done
	mkdir -p "$mountpoint"
	if [[ $user ]]; then
		require_user_mounts
		chown "${TEST_UID[$user]}:${TEST_UID[$user]}" "$backing" "$mountpoint"
	fi
	before=$(mount_count "$mountpoint")
	${user:+as_user "$user"} gdsfs mount "$backing" "$mountpoint" --foreground "$@" \
		>>"$DAEMON_LOG" 2>&1 3>&- &
	DAEMON_PID=$!
	wait_until --timeout 20 mounted_or_gone "$mountpoint" "$before" || return
	! is_gone "$DAEMON_PID" || fail "the mount failed: $(cat "$DAEMON_LOG")" || return
	# No signal ends a call that the daemon has taken and does not answer.
	${user:+as_user "$user"} stat "$mountpoint" >/dev/null 3>&- &
	wait_until --timeout 20 is_gone $! || fail "the mount does not answer" || return
	wait $!
}

mounted_or_gone() {
	(($(mount_count "$1") > $2)) || is_gone "$DAEMON_PID"
}

# unmount_gdsfs [MOUNTPOINT]: returns once the daemon has exited.
unmount_gdsfs() {
	local mountpoint=${1:-$MNT} pid

	pid=$(daemon_pid "$mountpoint")
	timeout 20 gdsfs umount "$mountpoint" || return
	[[ ! $pid ]] || wait_until is_gone "$pid"
}

# Prints "TYPE PATH" for each mount, oldest first, without touching any.
list_mounts() {
	LC_ALL=C sed -E 's/^([^ ]+ ){4}([^ ]+) .* - ([^ ]+) .*/\3 \2/
		s/\\040/ /g; s/\\011/\t/g; s/\\134/\\/g' /proc/self/mountinfo
}

mount_count() {
	list_mounts | grep -acxF "fuse.gdsfs $1" || true
}

# is_mounted [MOUNTPOINT]
is_mounted() {
	(($(mount_count "${1:-$MNT}") > 0))
}

detach_all() {
	local path

	list_mounts | grep -aF " $SCRATCH/" | tac | while LC_ALL=C read -r _ path; do
		if ((EUID == 0)); then
			umount --lazy --no-canonicalize "$path" || true
		else
			fusermount3 -u -z "$path" || true
		fi
	done
}

# Processes.

# is_gone PID: it has exited, reaped or not.
is_gone() {
	! grep -qs '^State:.[^ZX]' "/proc/$1"/task/*/status
}

# The daemons that this test started, oldest first.
daemon_pids() {
	local pid

	for pid in $(pgrep -x gdsfsd); do
		! grep -qszF -e "$SCRATCH" "/proc/$pid/cmdline" "/proc/$pid/environ" || echo "$pid"
	done
}

# daemon_pid [MOUNTPOINT]: the newest daemon that was given this path.
daemon_pid() {
	local pid

	for pid in $(daemon_pids); do
		! grep -qsxzF -- "${1:-$MNT}" "/proc/$pid/cmdline" || echo "$pid"
	done | tail -n 1
}

# worker_pids [DAEMON]
worker_pids() {
	pgrep -P "${1:-$DAEMON_PID}" -x gdsfs-worker || true
}

# Data and counters.

# make_file PATH SIZE: random bytes, so that no two ranges are alike. SIZE may end in K, M or G.
make_file() {
	head -c "$2" /dev/urandom >"$1"
}

# counter NAME [MOUNTPOINT]: its value in .gdsfs/stats.
counter() {
	awk -v name="$1" '$1 == name { print $2; found = 1 } END { exit !found }' \
		"${2:-$MNT}/.gdsfs/stats" || fail "there is no counter $1"
}

# counter_is NAME VALUE [MOUNTPOINT]: for wait_until.
counter_is() {
	[[ $(counter "$1" "${3-}") == "$2" ]]
}
