# The programs in client/examples.
# bats file_tags=gpu

load ../support/helpers

@test "the ioctl example copies a file, and says so when it is not on a mount" {
	make_file "$BACKING/data" 17000001
	mount_gdsfs -o ro
	example-ioctl-cat "$MNT/data" | cmp - "$BACKING/data"
	assert_equal "$(counter read_bytes)" 17000001
	run -1 example-ioctl-cat "$BACKING/data"
	assert_contains "$output" "not on a gdsfs mount"
}

@test "the library's example loads a file on a mount, off it and without a GPU" {
	make_file "$BACKING/data" 1M
	printf '\x5a' >>"$BACKING/data"
	mount_gdsfs -o ro
	assert_contains "$(example-load "$MNT/data")" "1048577 bytes in GPU memory, ending in 5a, by staged"
	assert_contains "$(CUDA_VISIBLE_DEVICES='' example-load "$BACKING/data")" \
		"1048577 bytes in host memory, ending in 5a, by staged"
}

@test "the Python example loads a file from a read-only mount by getxattr" {
	require_command python3
	if [[ ! $GDSFS_TEST_GPU && $(ldd "$DOUBLES/libcuda.so.1") == *san.so* ]]; then
		skip "Python cannot load a library that was built with a sanitizer"
	fi
	make_file "$BACKING/data" 3000001
	mount_gdsfs -o ro
	assert_equal "$(python3 "$ROOT/client/examples/xattr_load.py" "$MNT/data")" \
		"3000001 bytes in GPU memory by staged, SHA-256 $(sha256sum <"$BACKING/data" | cut -c -64)"
}

@test "a profiler sees a read as NVTX ranges" {
	make_file "$BACKING/data" 4K
	NVTX_INJECTION64_PATH=$BUILD/tests/doubles/profiler.so CUDA_VISIBLE_DEVICES='' \
		example-load "$BACKING/data" 2>"$SCRATCH/ranges"
	assert_equal "$(xargs <"$SCRATCH/ranges")" "begin gdsfs read begin gdsfs staged read end end"
}
