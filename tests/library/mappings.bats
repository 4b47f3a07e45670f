# Files as GPU memory: host mappings, and resident copies.
# bats file_tags=gpu

load ../support/helpers

# read_route FILE [USER]: reads it to the GPU by the worker, checks it, and prints the report.
read_route() {
	GDSFS_OPTIONS=via=mount ${2:+as_user "$2"} gdsfs read "$MNT/$1" --buffer gpu --output - \
		2>report | cmp - "$BACKING/$1"
	cat report
}

holders() {
	find /proc/[0-9]*/fd -lname '*gpu-memory*' 2>/dev/null | grep .
}

@test "host mappings work with passthrough, without it, and without loans" {
	for options in passthrough=yes passthrough=no passthrough=no,lend=no; do
		mount_gdsfs -o $options
		cases library-cases host_mappings
		unmount_gdsfs
	done
}

@test "a filesystem that allows no shared mapping is refused, with ways round that work" {
	require_double
	make_file "$BACKING/frozen" 1M # faultfs changes the times of other files at a sync
	mount_on_faultfs -o passthrough=no,lend=no
	run -1 gdsfs read "$SCRATCH/faultfs/frozen" --map host
	assert_contains "$output" "passthrough=no,lend=no, or use a resident mapping"
	gdsfs read "$MNT/frozen" --map host --output - | cmp - "$BACKING/frozen"
	unmount_gdsfs
	gdsfs mount "$SCRATCH/faultfs" "$MNT"
	gdsfs read "$MNT/frozen" --map resident --output - | cmp - "$BACKING/frozen"
	gdsfs umount "$MNT"
}

@test "a GPU that cannot map read-only pages is refused, with the way round" {
	mount_gdsfs
	CUDA_DOUBLE_ATTRIBUTE_113=0 cases library-cases a_gpu_that_cannot_pin_read_only_pages_is_named
}

@test "resident copies are shared, and never outdated, with passthrough and without" {
	for options in passthrough=yes passthrough=no; do
		mount_gdsfs -o $options
		cases library-cases resident
		unmount_gdsfs
	done
}

@test "so they are on an ordinary user's mount" {
	require_user_mounts
	mount_gdsfs --as alice
	cases as_user alice library-cases resident
}

@test "so they are on tmpfs, where a store need not set the file's times" {
	require_root
	mount -t tmpfs files "$BACKING"
	mount_gdsfs
	cases library-cases no_change_leaves_old_bytes_to_a_later_read_or_takes_them_from_a_mapping \
		a_store_after_the_daemons_death_is_seen
}

@test "so they are on overlayfs, where a lease does not see a mapping" {
	require_root
	[[ $(stat -f -c %T .) != tmpfs ]] || skip "needs a disk"
	mkdir lower upper spare
	mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=spare none "$BACKING" ||
		skip "needs overlayfs"
	mount_gdsfs
	cases library-cases a_store_to_a_mapping_that_is_older_than_the_copy_is_seen
}

@test "so they are where the daemon may take no lease" {
	require_root
	[[ $(stat -f -c %T .) != @(tmpfs|overlayfs) ]] || skip "needs a disk"
	make_file "$BACKING/stall-cached" 64K
	mount_faultfs
	mkdir bin
	printf '#!/bin/sh\nexec setpriv --bounding-set=-lease %s "$@"\n' "$(command -v gdsfs)" >bin/gdsfs
	chmod +x bin/gdsfs
	PATH=$PWD/bin:$PATH mount_gdsfs
	SLOW_FILE=$SCRATCH/faultfs/stall-cached cases library-cases \
		a_store_to_a_mapping_that_is_older_than_the_copy_is_seen \
		a_write_that_has_begun_before_the_copy_is_seen
}

@test "a copy needs no worker, and a mapping no daemon" {
	mount_gdsfs
	cases library-cases a_mapping_outlasts_the_worker_and_the_daemon
}

@test "making a copy can be stopped" {
	CUDA_DOUBLE_COPY_US=150000 mount_gdsfs
	cases library-cases making_a_copy_can_be_stopped_but_not_by_a_handled_signal
}

@test "a failure in the worker leaves no copy and no memory" {
	CUDA_DOUBLE_FAIL=any@ CUDA_DOUBLE_WHILE=$FAULT_GATE mount_gdsfs
	cases library-cases whichever_call_of_the_worker_fails_a_copy_is_right_or_absent
}

@test "xattrs, and a program under gdsfs run, read from the copy" {
	make_file "$BACKING/model" 2M
	mount_gdsfs
	gdsfs pin -q --gpu 0 --resident "$MNT/model"
	run -0 python3 "$ROOT/client/examples/xattr_load.py" "$MNT/model"
	assert_contains "$output" "by resident, SHA-256 $(sha256sum <"$BACKING/model" | cut -c -64)"
	gdsfs run copies-bystander "$BUILD/tests/copies-plugin.so" "$MNT/model"
	wait_until counter_is read_bytes_resident $((4 << 20))
	counter_is mapped_bytes $((2 << 20))
}

@test "gdsfs read --map gives any range by either kind" {
	make_file "$BACKING/model" 3M
	mount_gdsfs
	for kind in host resident; do
		gdsfs read "$MNT/model" --map $kind --offset 1001 --output - 2>report |
			cmp - "$BACKING/model" 0 1001
		assert_contains "$(<report)" "mapped 3144727 bytes for gpu:0"
	done
	counter_is resident_bytes $((4 << 20))
	counter_is errors 0
	run -1 gdsfs read "$BACKING/model" --map resident
	assert_contains "$output" "gdsfs mount"
}

@test "a copy shows in the list, the statistics, the metrics and top, with its hits" {
	make_file "$BACKING/model" 3M
	make_file "$BACKING/data" 1M
	touch "$BACKING/empty"
	mount_gdsfs
	run -0 gdsfs pin --gpu 0 --resident "$MNT/model" "$MNT/empty"
	assert_equal "$output" "pinned 3.00 MiB in 2 files"
	gdsfs pin -q "$MNT/data"
	assert_contains "$(getfattr --only-values -n user.gdsfs.route "$MNT/model" 2>&1)" "resident: "
	assert_contains "$(read_route model)" resident
	gdsfs read "$MNT/model" --buffer gpu
	line="^resident +4.00 MiB +$EUID GPU-[0-9a-f]{8} +2  /model\$"
	gdsfs pin --list "$MNT" | grep -E "$line"
	gdsfs pin --list | grep -E "^ram +1.00 MiB +$EUID - +-  /data\$"
	gdsfs stats "$MNT" | grep -E "$line"
	gdsfs top "$MNT" --plain --interval 0.1 | grep -E "$line"
	grep -E "^gdsfs_resident_copy_hits_total\{.*gpu=\"GPU-.*uid=\"$EUID\"\} 2\$" "$MNT/.gdsfs/metrics"
	assert_equal "$(gdsfs pin --list --json "$MNT" | jq -c '[.[] | [.kind, .bytes, .path]]')" \
		'[["resident",4194304,"/model"],["ram",1048576,"/data"]]'
	counter_is read_bytes_resident $((6 << 20))
}

@test "unpin, release, unmounting and the daemon's death each free the memory" {
	require_double
	require_root
	make_file "$BACKING/model" 1M
	for way in unpin release umount kill; do
		is_mounted || mount_gdsfs
		gdsfs pin -q --gpu 0 --resident "$MNT/model"
		holders
		case $way in
		unpin) gdsfs unpin "$MNT/model" ;;
		kill) kill -KILL "$DAEMON_PID" ;;
		*) gdsfs "$way" "$MNT" ;;
		esac
		wait_until not holders
	done
}

@test "a user never gets another's copy, nor its name, and cannot drop it" {
	require_double
	require_root
	make_file "$BACKING/model" 1M
	mount_gdsfs -o allow_other
	as_user alice gdsfs pin -q --gpu 0 --resident "$MNT/model"
	assert_contains "$(read_route model alice)" resident
	for user in bob ''; do
		[[ $(read_route model $user) != *resident* ]]
	done
	as_user bob gdsfs unpin "$MNT/model"
	as_user bob gdsfs release "$MNT"
	assert_equal "$(as_user bob gdsfs pin --list --json "$MNT" | jq -c '[.[] | select(.gpu) | [.uid, .path]]')" \
		"[[${TEST_UID[alice]},null]]"
	as_user bob gdsfs read "$MNT/model" --map resident
	counter_is resident_bytes $((4 << 20))
	gdsfs release "$MNT"
	counter_is resident_bytes 0
}

@test "nor does root without capabilities get that of root" {
	require_root
	make_file "$BACKING/model" 1M
	mount_gdsfs
	gdsfs pin -q --gpu 0 --resident "$MNT/model"
	run -0 setpriv --bounding-set=-all --inh-caps=-all gdsfs read "$MNT/model" --buffer gpu
	[[ $output != *resident* ]]
	setpriv --bounding-set=-all --inh-caps=-all gdsfs read "$MNT/model" --map resident
	counter_is resident_bytes $((4 << 20))
}

@test "the budget bounds the copies on each GPU, with a share for each user" {
	require_double
	require_root
	for name in a b c; do
		make_file "$BACKING/$name" 2M
	done
	# It is no safetensors file, whose copy would be shifted and take another 2 MiB.
	printf 'too long{' 1<>"$BACKING/a"
	mount_gdsfs -o allow_other,resident_budget=4M
	run -1 as_user alice gdsfs pin --gpu 0 --resident "$MNT"/{a,b}
	assert_contains "$output" resident_budget
	run -1 gdsfs pin --gpu 0 --resident "$MNT"/{b,c}
	counter_is resident_bytes $((4 << 20))
	gdsfs pin --gpu 1 --resident "$MNT/c"
}

@test "the daemon's descriptors bound them too, and pin says so once" {
	require_double
	for name in {1..12}; do
		echo "$name" >"$BACKING/$name"
	done
	ulimit -n 256
	mount_gdsfs
	run -1 gdsfs pin --gpu 0 --resident "$MNT"
	assert_equal "$(grep -c "as many copies as its descriptors allow" <<<"$output")" 1
	assert_equal "$(sort -n "$MNT"/* | xargs)" "$(echo {1..12})"
}

@test "a full GPU gives a clear error and leaves nothing" {
	require_double
	make_file "$BACKING/model" 1M
	CUDA_DOUBLE_FAIL=cuMemCreate mount_gdsfs
	run -1 gdsfs pin --gpu 0 --resident "$MNT/model"
	assert_contains "$output" "the GPU has no room"
	counter_is resident_bytes 0
}
