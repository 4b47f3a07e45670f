# Lending. The cases are in loans.c.

load ../support/helpers

GUARDED=the_library_gets_a_loan_that_can_change_nothing

# Alice owns the file, so only the loan's mount can keep her from changing it.
give_alice_data() {
	require_root
	make_file "$BACKING/data" 4M
	chown "${TEST_UID[alice]}" "$BACKING" "$BACKING/data"
}

# in_container BIND_OPTIONS CASE...: as alice, with namespaces of her own and a bind of the mount.
in_container() {
	mkdir -p volume
	# shellcheck disable=SC2016
	cases unshare --mount --net --ipc --pid --fork --mount-proc sh -ec '
		mount --bind -o "$1" "$MNT" volume
		umount "$MNT"
		mount -t tmpfs nothing "$BACKING"
		shift
		MNT=$PWD/volume as_user alice library-cases "$@"' sh "$@"
}

require_user_namespaces() {
	as_user alice unshare --user true || skip "an ordinary user may not make a user namespace"
}

@test "the library reads by loans, with and without passthrough" {
	local options

	require_root
	skip_under_tsan "it allows no new thread after such a fork"
	for options in passthrough=yes passthrough=no; do
		mount_gdsfs -o "$options"
		cases library-cases loans
		unmount_gdsfs
	done
}

@test "an ordinary user on root's mount gets loans of what she may read, and can change nothing" {
	give_alice_data
	mkdir "$BACKING"/{folder,covered}
	mkfifo "$BACKING/pipe"
	install -m 600 /dev/null "$BACKING/secret"
	ln -s data "$BACKING/inward"
	ln -s "$BACKING/data" "$BACKING/outward"
	echo under >"$BACKING/covered/data"
	mount -t tmpfs cover "$BACKING/covered"
	echo over >"$BACKING/covered/data"
	mount_gdsfs -o allow_other
	cases as_user alice library-cases --host "$GUARDED" loans a_file_that_a_mount_covers_is_never_lent \
		only_regular_files_under_the_directory_are_lent_by_name
	cases as_user alice setpriv --no-new-privs library-cases "$GUARDED" \
		a_sandboxed_caller_is_lent_nothing_by_name
}

@test "a container gets loans through a bind, and a read-only bind stays read-only" {
	give_alice_data
	mount_gdsfs -o allow_other
	in_container ro "$GUARDED"
	in_container rw "$GUARDED" no_loan_is_writable
}

@test "nor can root of a user namespace change anything by a loan" {
	give_alice_data
	require_user_namespaces
	mount_gdsfs -o allow_other
	mkdir volume
	# shellcheck disable=SC2016
	cases as_user alice unshare --map-root-user --mount sh -ec '
		mount --bind -o ro,nosuid,nodev "$MNT" volume
		MNT=$PWD/volume library-cases "$0"' "$GUARDED"
}

@test "a caller can neither make the daemon wait for a file nor take all its descriptors" {
	give_alice_data
	mkdir other
	"$DOUBLES/faultfs" "$BACKING" other -f 3>&- &
	export OTHER_PID=$!
	disown
	wait_until mountpoint -q other
	ulimit -n 512
	mount_gdsfs -o allow_other
	cases timeout 10 library-cases a_file_in_place_of_the_socket_does_not_make_the_daemon_wait
	cases as_user alice library-cases loans_by_name_keep_within_the_users_share
}

daemons_sockets() {
	find "/proc/$DAEMON_PID/fd" -lname 'socket:*' | wc -l
}

has_sockets_at_most() {
	(($(daemons_sockets) <= $1))
}

@test "loans that a user never receives are bounded, and the daemon then lets go of their sockets" {
	give_alice_data
	ulimit -n 8192
	mount_gdsfs -o allow_other
	before=$(daemons_sockets)
	cases as_user alice library-cases loans_that_are_not_received_are_bounded \
		the_daemon_keeps_no_socket_that_holds_descriptors
	wait_until has_sockets_at_most "$before"
	cases as_user alice library-cases the_library_gets_a_loan
}

@test "a read-only mount over its own backing directory lends" {
	give_alice_data
	mount_gdsfs --at "$BACKING" -o allow_other,ro,passthrough=no
	MNT=$BACKING cases as_user alice library-cases "$GUARDED"
}

@test "a user who cannot reach the backing directory is lent nothing writable" {
	require_root
	mkdir -m 700 "$SCRATCH/closed"
	BACKING=$SCRATCH/closed/backing
	mkdir "$BACKING"
	give_alice_data
	mount_gdsfs -o allow_other
	cases as_user alice library-cases "$GUARDED" no_loan_is_writable
}

@test "an ordinary user's own read-only mount lends, also where it may not trace her processes" {
	give_alice_data
	require_user_namespaces
	mount_gdsfs --as alice -o ro
	cases as_user alice library-cases "$GUARDED"
	cases as_user alice library-cases a_process_that_cannot_be_traced_gets_a_loan
}

@test "without a read-only clone, loans go only to callers who could open the backing file" {
	give_alice_data
	mkdir bin
	printf '#!/bin/sh\nexec %s open_tree ENOSYS %s "$@"\n' "$DOUBLES/refuse-syscall" \
		"$(command -v gdsfs)" >bin/gdsfs
	chmod +x bin/gdsfs
	PATH=$PWD/bin:$PATH mount_gdsfs -o allow_other
	cases as_user alice library-cases the_library_gets_a_loan
	in_container rw the_library_reads_without_a_loan
	mount --bind -o ro "$MNT" volume
	MNT=$PWD/volume cases as_user alice library-cases the_library_reads_without_a_loan
}

@test "with lend=no there are no loans" {
	make_file "$BACKING/data" 4M
	mount_gdsfs -o lend=no,passthrough=no
	cases library-cases the_library_reads_without_a_loan a_small_read_sees_every_earlier_write \
		files_are_read_by_name_on_a_mount_and_off_it
}

@test "a loan follows the mount's stores and its direct_io" {
	require_root
	mount_gdsfs -o passthrough=no,direct_io=no
	cases library-cases the_hint_is_set_only_while_the_cache_may_hold_stores \
		a_loan_keeps_to_the_mounts_direct_io
}
