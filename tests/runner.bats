# The test runner itself: nothing that goes wrong in a suite may pass unseen.

load helpers

# run_suite <<< TESTS: runs them as a suite of their own, outside this bats.
run_suite() {
	{ echo "load '$ROOT/tests/helpers'" && sed 's/^test /@test /'; } >"$SCRATCH/inner.bats"
	run env -i PATH="${PATH#*libexec/bats-core:}" BUILD="$SCRATCH/build" BATS="$BATS" \
		GDSFS_TEST_DIR="$SCRATCH" "$@" "$ROOT/tests/run" "$SCRATCH/inner.bats" 3>&-
}

setup() {
	common_setup
	mkdir -p "$SCRATCH/build/tests"
}

@test "the last line counts passes, failures and skips" {
	run_suite <<-'END'
		test "passes" { true; }
		test "fails" { false; }
		test "skips" { skip "with a reason"; }
	END
	assert_equal "$status" 1
	assert_equal "${lines[-1]}" "1 passed, 1 failed, 1 skipped"
}

@test "a sanitizer's report fails a suite whose tests all pass" {
	run_suite <<<'test "passes" { log=${ASAN_OPTIONS#log_path=}; echo overflow >"${log%%:*}.1"; }'
	assert_equal "$status" 1
	assert_contains "$output" overflow
	assert_equal "${lines[-1]}" "1 passed, 1 failed, 0 skipped"
}

@test "a suite that hangs is ended, and fails" {
	run_suite GDSFS_SUITE_TIMEOUT=1 <<<'test "hangs" { sleep 100; }'
	assert_equal "$status" 1
	assert_equal "${lines[-1]}" "0 passed, 1 failed, 0 skipped"
}

@test "a missing /dev/fuse fails a test that mounts, and says what to do" {
	require_root
	mkdir "$SCRATCH/dev"
	cp -a /dev/null "$SCRATCH/dev"
	run unshare --mount bash -c \
		"mount --bind $SCRATCH/dev /dev && $(declare -f fail need_fuse mount_gdsfs) && mount_gdsfs"
	assert_equal "$status" 1
	assert_contains "$output" "/dev/fuse is missing: run 'modprobe fuse'"
}
