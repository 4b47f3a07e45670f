#!/usr/bin/env bats
# The folder .gdsfs as a filesystem, and its control file.

load ../helpers

FILES=(clients config control engine files log metrics stats stats.json)

# control [--as USER] TEXT
control() {
	local user=''

	[[ $1 == --as ]] && user=$2 && shift 2
	${user:+as_user "$user"} tee "$MNT/.gdsfs/control" <<<"$1" >/dev/null
}

@test "the folder can be listed, and is absent from the root's listing" {
	mount_gdsfs
	assert_equal "$(ls -A "$MNT")" ""
	assert_equal "$(find "$MNT/.gdsfs" -type f -printf '%f\n' | LC_ALL=C sort | xargs)" "${FILES[*]}"
	assert_equal "$(cd "$MNT/.gdsfs" && cd -P .. && pwd)" "$MNT"
	run -0 ls -la "$MNT/.gdsfs"
	run -1 cat "$MNT/.gdsfs/nothing"
	assert_contains "$output" "No such file"
}

@test "a file reads the same by cat, cp, byte by byte and from an offset" {
	mount_gdsfs
	cat "$MNT/.gdsfs/config" >whole
	assert_contains "$(cat whole)" "stats_level = 2"
	cp "$MNT/.gdsfs/config" copied
	cmp whole copied
	dd if="$MNT/.gdsfs/config" bs=1 status=none | cmp whole -
	dd if="$MNT/.gdsfs/config" bs=100 skip=3 status=none | cmp <(tail -c +301 whole) -
	assert_equal "$(tail -n 1 "$MNT/.gdsfs/config")" "$(tail -n 1 whole)"
	assert_equal "$(dd if="$MNT/.gdsfs/config" bs=1M skip=9 status=none | wc -c)" 0
}

@test "Python reads a file whole" {
	require_command python3
	mount_gdsfs
	python3 -c 'import sys; print(open(sys.argv[1]).read(), end="")' "$MNT/.gdsfs/config" >copy
	diff copy <(cat "$MNT/.gdsfs/config")
}

@test "each open has its own snapshot" {
	make_file "$BACKING/file" 4K
	mount_gdsfs
	exec {before}<"$MNT/.gdsfs/stats"
	status-client read "$MNT/file" 4K
	assert_equal "$(counter read_bytes)" 4096
	assert_equal "$(grep '^read_bytes ' <&"$before")" "read_bytes 0"
	exec {before}<&-
}

@test "nothing in the folder can be changed, even by its owner" {
	touch "$BACKING/file"
	mount_gdsfs
	cd "$MNT"
	not tee .gdsfs/stats <<<1
	not touch .gdsfs/new
	not rm -f .gdsfs/stats
	not rmdir .gdsfs
	not mv .gdsfs other
	not mv file .gdsfs/file
	not ln .gdsfs/stats link
	not chmod 600 .gdsfs/control
	assert_equal "$(ls -A "$BACKING")" file
}

@test "a real .gdsfs is hidden, left alone and reported" {
	mkdir "$BACKING/.gdsfs"
	echo mine >"$BACKING/.gdsfs/stats"
	mount_gdsfs
	assert_equal "$(ls -A "$MNT")" ""
	assert_equal "$(counter errors)" 0
	grep -q 'warning.*\.gdsfs' "$MNT/.gdsfs/log"
	not rm -rf "$MNT/.gdsfs"
	assert_equal "$(cat "$BACKING/.gdsfs/stats")" mine
}

@test "reset clears counters, clients and files, and leaves present values" {
	make_file "$BACKING/file" 4K
	mount_gdsfs
	status-client read "$MNT/file" 4K
	control reset
	assert_equal "$(counter read_requests) $(counter worker_starts) $(counter resets)" "0 0 1"
	assert_equal "$(counter workers)" 1
	assert_equal "$(cat "$MNT/.gdsfs/clients" "$MNT/.gdsfs/files" | wc -l)" 2
}

@test "each level keeps what it promises, until a reload" {
	make_file "$BACKING/file" 4K
	mount_gdsfs
	for level in 0 1 2 3; do
		control $'reset\r\n'" LEVEL $level "
		status-client read "$MNT/file" 4K
		assert_equal "$(counter read_requests)" $((level >= 1))
		assert_equal "$(grep -c /file "$MNT/.gdsfs/files")" $((level >= 2))
		assert_equal "$(grep -c 'debug read .*bytes=4096 route=staged.*path=/file' "$MNT/.gdsfs/log")" \
			$((level >= 3))
	done
	grep -q '^stats_level = 3 .*control$' "$MNT/.gdsfs/config"
	control reload
	assert_equal "$(counter stats_level)" 2
}

@test "a write with a malformed command does nothing at all" {
	mount_gdsfs
	for text in 'level 4' 'level' 'level 1 2' 'reset now' $'level 1\nrest' "$(printf 'reset%300s' '')"; do
		run -1 control "$text"
		assert_contains "$output" "Invalid argument"
	done
	assert_equal "$(counter stats_level) $(counter resets)" "2 0"
}

@test "only the mount's owner and root may reset, set the level or reload" {
	mount_gdsfs --as alice -o allow_other
	for text in reset 'level 0' reload; do
		run -1 control --as bob "$text"
		assert_contains "$output" "Operation not permitted"
	done
	assert_equal "$(counter stats_level) $(counter resets)" "2 0"
	control --as alice reset
	control reset
	assert_equal "$(counter resets)" 2
}

@test "release ends a user's own idle worker, and root's ends everyone's" {
	require_root
	make_file "$BACKING/file" 4K
	mount_gdsfs -o allow_other
	as_user alice status-client read "$MNT/file" 4K
	as_user bob status-client read "$MNT/file" 4K
	control --as bob release
	assert_equal "$(ps -o uid= -p "$(worker_pids)" | xargs)" "${TEST_UID[alice]}"
	control release
	assert_equal "$(worker_pids)" ""
	assert_equal "$(counter workers) $(counter read_requests)" "0 2"
}

@test "release fails with EBUSY while a buffer is registered" {
	touch "$BACKING/file"
	mount_gdsfs
	status-client hold "$MNT/file" 4K 3>&- &
	wait_until counter_is registered_buffers 1
	run -1 control release
	assert_contains "$output" "busy"
	assert_equal "$(counter workers)" 1
}

@test "gdsfs control works on a read-only mount, and says why a command failed" {
	touch a.conf
	mount_gdsfs -o ro --config a.conf
	run -1 control reset
	assert_contains "$output" "Read-only"
	gdsfs control "$MNT" level 1
	assert_equal "$(counter stats_level)" 1
	echo 'engine = gds' >a.conf
	run -1 gdsfs control "$MNT" reload
	assert_contains "$output" "a.conf:1: engine cannot be"
}

@test "a stalled reader of the daemon's output holds nothing up" {
	need_fuse
	mkfifo output
	exec {pipe}<>output
	gdsfs mount "$BACKING" "$MNT" --foreground 2>output 3>&- &
	wait_until is_mounted
	not dd if=/dev/zero of=output oflag=nonblock bs=4K 2>/dev/null
	control reset 3>&- & # if the daemon did wait, not even SIGKILL would end this
	wait_until is_gone $!
	assert_equal "$(counter resets)" 1
	exec {pipe}<&-
}
