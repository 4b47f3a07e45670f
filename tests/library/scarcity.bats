# The daemon, the worker and the library while their allocations fail at random.

load ../support/helpers

# mount_scarce ONE_IN: mounts from a copy of the build, whose library the test then uses too.
mount_scarce() {
	need_fuse
	mkdir -p copy
	cp -R "$BUILD"/{bin,lib,libexec} copy/
	cp "$DOUBLES"/scarce/gdsfs* copy/libexec/gdsfs/
	cp "$DOUBLES"/scarce/libgdsfs.so.1 copy/lib/
	export CUDA_DOUBLE_SCARCE=$1 CUDA_DOUBLE_WHILE=$FAULT_GATE
	PATH=$PWD/copy/bin:$PATH
	LD_LIBRARY_PATH=$PWD/copy/lib:$LD_LIBRARY_PATH
	mount_gdsfs "${@:2}"
}

@test "transfers give the right bytes or an error, and no worker crashes" {
	mount_scarce 25
	cases library-cases failed_allocations_give_errors_and_leave_nothing_behind
	unmount_gdsfs
	# Status 1 is that of a worker which had no memory to start with.
	assert_equal "$(grep -E 'worker [0-9]+ ' "$DAEMON_LOG" | grep -vE 'started|ended|status 1$')" ""
}

@test "plain operations and the virtual files give the right result or an error" {
	local failures=0 round

	# attempt COMMAND...: counts a failure. What a success prints is in $output.
	attempt() {
		output=$("$@" 2>/dev/null) || ! ((++failures))
	}
	make_file "$BACKING/data" 200K
	# json-c keeps the copy of a key that it then fails to insert.
	echo leak:json_object_object_add_ex >leaks
	export LSAN_OPTIONS=suppressions=$PWD/leaks:print_suppressions=0
	mount_scarce 6 -o passthrough=no
	touch "$FAULT_GATE"
	for round in {1..25}; do
		! attempt mkdir -p "$MNT/$round/inner" || [[ -d $BACKING/$round/inner ]]
		! attempt cp "$BACKING/data" "$MNT/$round/new" || cmp "$BACKING"/{data,"$round/new"}
		! attempt mv "$MNT/$round"/{new,moved} || [[ -f $BACKING/$round/moved ]]
		! attempt ln -s data "$MNT/link$round" || [[ -L $BACKING/link$round ]]
		! attempt ls "$MNT" || assert_equal "$output" "$(ls "$BACKING")"
		! attempt base64 "$MNT/data" || assert_equal "$output" "$(base64 "$BACKING/data")"
		! attempt flock "$MNT/data" flock -n -E 0 "$BACKING/data" false || [[ ! $output ]]
		! attempt getfattr -n user.gdsfs.route "$MNT/data" || assert_contains "$output" route=
		! attempt cat "$MNT/.gdsfs/stats.json" || python3 -m json.tool <<<"$output" >/dev/null
		attempt cat "$MNT"/.gdsfs/{clients,config,engine,files,log,metrics,stats} || true
		attempt gdsfs control "$MNT" reload || true
		attempt gdsfs read "$MNT/data" --buffer host || true
	done
	rm "$FAULT_GATE"
	((failures > 0))
	diff -r "$MNT" "$BACKING"
	unmount_gdsfs
}
