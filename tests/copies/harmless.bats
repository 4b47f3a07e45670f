#!/usr/bin/env bats
# A program loses nothing under gdsfs run: whatever else is in its process, and whatever it has open.
# shellcheck disable=SC2016,SC2154

load common

PLUGIN=(copies-bystander "$BUILD/tests/copies-plugin.so" "data")

skip_if_sanitized() {
	[[ $(ldd "$BUILD/tests/copies-cases") != *lib[at]san* ]] || skip "$1"
}

make_data() {
	avoid_overlay
	make_file "$BACKING/data" 2M
	ln -s "$BACKING/data" data
}

@test "dlsym answers a program without CUDA as it did, and nothing is printed" {
	run -0 --separate-stderr gdsfs run copies-bystander
	assert_equal "$output" "$(copies-bystander)"
	assert_contains "$output" "default cuGetProcAddress_v2: nowhere, with an error"
	assert_equal "$stderr" ""
}

@test "a library that brings the driver in with it is served, and keeps its own scope" {
	make_data
	run -0 gdsfs run --summary "${PLUGIN[@]}"
	assert_contains "$output" "the plugin finds itself"
	assert_contains "$output" "served 2.00 MiB in 1 copy"
}

@test "a preloaded library that wraps the same call works before it and after it" {
	local tracer=$BUILD/tests/copies-tracer.so

	make_data
	run -0 gdsfs run --summary sh -c 'LD_PRELOAD=$0:$LD_PRELOAD exec "$@"' "$tracer" "${PLUGIN[@]}"
	assert_contains "$output" "traced 2097152 bytes, before libc.so.6"
	assert_contains "$output" "next getppid: copies-tracer.so"
	assert_contains "$output" "served 2.00 MiB in 1 copy"
	run -0 gdsfs run --summary sh -c 'LD_PRELOAD=$LD_PRELOAD:$0 exec "$@"' "$tracer" "${PLUGIN[@]}"
	assert_contains "$output" "traced 100 bytes, before libc.so.6"
	assert_contains "$output" "served 2.00 MiB in 1 copy"
}

@test "programs that were built with a sanitizer run, and it finds their faults" {
	skip_if_sanitized "the preloaded libraries have a sanitizer of their own"
	require_command cc
	unset ASAN_OPTIONS TSAN_OPTIONS
	echo '#include <stdlib.h>
		int main(int n, char **v) { int *p = malloc(4); free(p); return n > 1 ? *p : 0; }' >freed.c
	for sanitizer in address thread; do
		cc -fsanitize=$sanitizer -o freed freed.c && ./freed || skip "-fsanitize=$sanitizer does not work here"
		gdsfs run ./freed
		run ! gdsfs run ./freed fault
		assert_contains "$output" heap-use-after-free
	done
}

@test "a debugger stops in a program whose copies are served" {
	skip_if_sanitized "the sanitizers do not run under a debugger"
	require_command gdb
	make_data
	run -0 timeout 60 gdsfs run --summary gdb -q -nx -batch -ex 'set breakpoint pending on' \
		-ex 'break copy_to_gpu' -ex run -ex continue --args "${PLUGIN[@]}"
	assert_contains "$output" "Breakpoint 1"
	assert_contains "$output" "exited normally"
	assert_contains "$output" "served 2.00 MiB in 1 copy"
}

@test "it starts no thread until it serves, and closes files without dropping locks" {
	off_mount "${CHECKED[@]}" no_thread_starts_before_a_copy_is_served traces
}

@test "on a mount it starts no worker, and takes no GPU memory" {
	mount_gdsfs
	cases "${CHECKED[@]}" it_takes_no_gpu_memory_and_no_context
	assert_equal "$(counter worker_starts)" 0
}

@test "a walk through an uncached file is read ahead, stays cached, and leaves the rest alone" {
	off_mount "${CHECKED[@]}" a_walk_is_read_ahead_and_stays_cached \
		a_slice_of_each_tensor_leaves_most_of_the_file_unread
}

@test "the same on a mount without passthrough, but not for a resident copy" {
	mount_gdsfs -o passthrough=no
	cases "${CHECKED[@]}" a_walk_is_read_ahead_and_stays_cached \
		a_walk_through_a_resident_copy_reads_nothing_ahead
}

@test "what is copied from the disk is cached in huge folios, which the next start reads fastest" {
	off_mount "${CHECKED[@]}" a_copy_from_the_disk_leaves_huge_folios \
		a_walk_from_the_disk_leaves_huge_folios
}

@test "eight processes load one file at once, each from a shell of its own" {
	make_data
	run -0 gdsfs run --summary xargs -P 8 -n 1 sh -c 'exec "$0" "$1" "$2"' "${PLUGIN[@]}" <<<"1 2 3 4 5 6 7 8"
	assert_contains "$output" "served 16.00 MiB in 8 copies"
}

@test "only reads that were slow for want of a CPU bring a pause" {
	off_mount copies-cases pauses
}

@test "copies go to the driver while the CPUs are crowded, and are served again afterwards" {
	GDSFS_COPIES='' off_mount "${CHECKED[@]}" copies_go_to_the_driver_while_the_cpus_are_crowded
}

@test "cached copies go to the driver while many other processes are loading" {
	GDSFS_COPIES='' off_mount "${CHECKED[@]}" among_many_loaders_only_cached_copies_go_to_the_driver
}
