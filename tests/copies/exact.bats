#!/usr/bin/env bats
# bats file_tags=gpu
# Copies from mapped files give the GPU what the driver would have, in the same order.

load common

# steps COMMAND...: the lines of the differential test.
steps() {
	timeout 100 "$@" random_mappings_and_copies >steps.log 2>&1 || fail "$(tail steps.log)" || return
	grep '^step' steps.log
}

@test "the cases expect what the driver does by itself" {
	off_mount copies-cases forms sources walks targets
}

@test "every call is served, however it is found" {
	off_mount "${CHECKED[@]}" forms
}

@test "the GPU gets what the CPU would read" {
	off_mount "${CHECKED[@]}" sources walks
}

@test "destinations, streams, graphs, threads and children" {
	off_mount "${CHECKED[@]}" targets
}

@test "it is exact on a kernel without PROCMAP_QUERY and PAGEMAP_SCAN" {
	off_mount "$DOUBLES/refuse-syscall" PROCMAP_QUERY 25 "$DOUBLES/refuse-syscall" PAGEMAP_SCAN 25 \
		"${CHECKED[@]}" sources many_threads_copy_at_once differential
}

@test "it is exact on a mount" {
	mount_gdsfs
	cases "${CHECKED[@]}" sources walks
}

@test "it is exact on a mount without passthrough" {
	mount_gdsfs -o passthrough=no
	cases "${CHECKED[@]}" sources walks differential
}

@test "it is exact for an ordinary user, on their own mount" {
	require_double
	mount_gdsfs --as alice
	cases as_user alice "${CHECKED[@]}" sources walks
}

@test "random mappings and copies give the same results with and without it" {
	avoid_overlay
	MNT=$BACKING steps copies-cases >without
	MNT=$BACKING steps "${CHECKED[@]}" >with
	diff without with
	(($(wc -l <with) > 100))
	grep -q 'bytes: 1 ' with
}

@test "a copy from beyond the end of a truncated file ends as it does without gdsfs" {
	local name=a_copy_from_beyond_the_end_of_the_file

	avoid_overlay
	MNT=$BACKING run copies-cases $name
	without=$(grep -E '^(result|FAILED)' <<<"$output")
	assert_contains "$without" "Bus error"
	MNT=$BACKING run "${CHECKED[@]}" $name
	assert_equal "$(grep -E '^(result|FAILED)' <<<"$output")" "$without"
	assert_contains "$output" past_end
}

@test "a file that overlayfs copies up keeps its old bytes" {
	require_root
	mkdir layers overlay
	mount -t tmpfs layers layers
	mkdir layers/{lower,upper,work}
	make_file layers/lower/file 2M
	mount -t overlay -o lowerdir=layers/lower,upperdir=layers/upper,workdir=layers/work none overlay ||
		skip "needs overlayfs"
	sleep 0.02 # a tick of the clock that stamps files
	cases "${CHECKED[@]}" a_file_that_overlayfs_copies_up_keeps_its_old_bytes
}

@test "a file that another is mounted over keeps its bytes" {
	require_root
	off_mount "${CHECKED[@]}" a_file_that_is_covered_by_another_keeps_its_bytes
}

@test "a read that fails is left to the driver, and the summary says why" {
	off_mount gdsfs run --summary --engine dma copies-cases a_read_that_fails_is_left_to_the_driver
	assert_contains "$(cat "$SCRATCH/cases.log")" "the first failure: $BACKING/file-"
}

@test "programs of the static and the shared runtime are served, with either default stream" {
	require_gpu
	require_command nvcc
	avoid_overlay
	make_file "$BACKING/file" 16M
	nvcc -o static "$ROOT/tests/copies/programs/runtime.cu" &
	nvcc -o shared --cudart shared --default-stream per-thread "$ROOT/tests/copies/programs/runtime.cu"
	wait $!
	for program in static shared; do
		run -0 gdsfs run --summary "./$program" "$BACKING/file"
		assert_contains "$output" "served 112.00 MiB in 7 copies"
	done
}
