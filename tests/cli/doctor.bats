# gdsfs doctor.

load ../helpers

# finding NAME: "works|detail|remedy" of the finding with this name in $output.
finding() {
	jq -er --arg name "$1" \
		'first(.findings[] | select(.name == $name)) | "\(.works)|\(.detail)|\(.remedy)"' <<<"$output"
}

@test "it covers FUSE and the engine, gives each lack a remedy, and leaves no file" {
	run -0 gdsfs doctor --json
	for name in fuse fusermount3 user_allow_other daemon passthrough memlock cuda_driver gpu \
		io_uring gpudirect libcufile; do
		finding $name
	done
	jq -e 'all(.findings[]; .detail != "" and .works == (.remedy == ""))' <<<"$output"
	run -0 gdsfs doctor
	grep -E '^ok +fuse ' <<<"$output"
	assert_equal "$(ls -A)" ""
}

@test "it names what keeps an ordinary user from mounting" {
	require_user_mounts
	cp "$(command -v fusermount3)" copy
	touch empty
	mknod -m 600 closed c 10 229
	run -0 unshare --mount bash -c 'mount --bind closed /dev/fuse && mount --bind empty /etc/fuse.conf &&
		mount --bind copy /usr/bin/fusermount3 && chmod 755 copy && ulimit -l 64 &&
		as_user alice gdsfs doctor --json'
	assert_contains "$(finding fuse)" "false|/dev/fuse is closed to this user|run 'chmod 666"
	assert_contains "$(finding fusermount3)" "false|/usr/bin/fusermount3 is not setuid root"
	assert_contains "$(finding user_allow_other)" "false|"
	assert_contains "$(finding passthrough)" "false|"
	assert_contains "$(finding memlock)" "false|64.00 KiB"
}

@test "a copy without the daemon says how to get one" {
	mkdir wheel
	cp -R "$BUILD"/{bin,lib} wheel
	run -0 wheel/bin/gdsfs doctor --json
	assert_contains "$(finding daemon)" "false|this copy has no gdsfsd"
	run -1 wheel/bin/gdsfs mount "$BACKING" "$MNT"
	assert_contains "$output" "make install"
}

@test "on a mount it reports the mount's routes and the backing filesystem" {
	make_file "$BACKING/file" 4K
	mount_gdsfs
	run -0 gdsfs doctor "$MNT" --json
	assert_equal "$(finding mount)" "true|$BACKING is mounted at $MNT|"
	assert_contains "$(finding mount_staged)" "true|"
	assert_contains "$(finding mount_dma)" "false|"
	assert_contains "$(finding filesystem)" "is on $(findmnt -no FSTYPE -T "$BACKING" | tail -n 1)"
	assert_contains "$(finding symlinks)" "true|"
}

@test "it finds a filesystem without O_DIRECT" {
	require_root
	mount -t ramfs ramfs "$BACKING"
	make_file "$BACKING/file" 4K
	run -0 gdsfs doctor "$BACKING" --json
	assert_contains "$(finding o_direct)" "false|ramfs refuses it"
}

@test "it flags the symlinks of a Hugging Face snapshot, before and after mounting it" {
	snapshot=$BACKING/snapshots/main
	mkdir -p "$BACKING/blobs" "$snapshot/onnx"
	touch "$BACKING/blobs/1"
	ln -s ../../blobs/1 "$snapshot/model.safetensors"
	ln -s /etc/passwd "$snapshot/absolute"
	ln -s ../model.safetensors "$snapshot/onnx/inside"
	run -0 gdsfs doctor "$snapshot" --json
	assert_contains "$(finding symlinks)" "false|2 lead out of $snapshot"

	mount_gdsfs --backing "$snapshot"
	run -0 gdsfs doctor "$MNT" --json
	assert_contains "$(finding symlinks)" "false|2 lead out of $MNT"

	rm "$snapshot/absolute"
	mount_gdsfs --at "$SCRATCH/whole"
	run -0 gdsfs doctor "$SCRATCH/whole/snapshots/main" --json
	assert_contains "$(finding symlinks)" "true|"
}

@test "a name with escape codes or invalid UTF-8 stays text" {
	ln -s /elsewhere "$BACKING/"$'é"\e[2J\n\xff'
	run -0 gdsfs doctor "$BACKING" --json
	assert_contains "$(finding symlinks)" 'é"\x1b[2J\x0a\xff -> /elsewhere'
}

@test "a path that does not exist is a failure" {
	run -1 gdsfs doctor missing --json
	assert_contains "$(finding mount)" "false|missing: No such file"
}
