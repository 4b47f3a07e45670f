#!/usr/bin/env bats
# Two nodes: two gdsfs mounts over two client mounts of one GlusterFS volume, served on loopback.
# bats file_tags=manual

load ../helpers
load fs

# The servers get a network of their own, and keep their state in the suite's private mounts.
in_cluster() {
	nsenter --net="$SUITE_DIR/net" "$@"
}

gluster() {
	in_cluster timeout 60 gluster --mode=script "$@"
}

setup_file() {
	[[ ${GDSFS_TEST_SANDBOX-} ]] || fail "the cluster needs root"
	command -v glusterd >/dev/null || fail "glusterd is missing: run 'make test-cluster'"
	touch "$SUITE_DIR/net"
	unshare --net="$SUITE_DIR/net" ip link set lo up
	# Gluster refuses a brick at a 127 address.
	in_cluster ip address add 192.0.2.1/32 dev lo
	for folder in /var/lib/glusterd /var/log/glusterfs /run; do
		mkdir -p "$folder"
		mount -t tmpfs tmpfs "$folder"
	done
	in_cluster glusterd --pid-file /run/glusterd.pid 3>&-
	wait_until --timeout 30 gluster volume list
	gluster volume create data "192.0.2.1:$SUITE_DIR/brick" force
	# These, and the clients' options, make Gluster itself consistent from close to open.
	for option in quick-read stat-prefetch open-behind flush-behind; do
		gluster volume set data "performance.$option" off
	done
	gluster volume start data
}

teardown_file() {
	gluster volume stop data
	kill "$(cat /run/glusterd.pid)"
}

# The first node's mount is $MNT over $BACKING, the second's $NODE2 over $CLIENT2.
setup() {
	common_setup
	CLIENT2=$SCRATCH/client2 NODE2=$SCRATCH/node2
	mkdir "$CLIENT2"
	for client in "$BACKING" "$CLIENT2"; do
		in_cluster glusterfs --volfile-server=192.0.2.1 --volfile-id=data --acl \
			--attribute-timeout=0 --entry-timeout=0 --fopen-keep-cache=off "$client" 3>&-
	done
	FOLDER=test-$BATS_TEST_NUMBER
	mkdir -m 777 "$BACKING/$FOLDER"
}

mount_nodes() {
	mount_gdsfs --backing "$CLIENT2" --at "$NODE2" -o "allow_other,$1"
	mount_gdsfs -o "allow_other,$1"
}

# across NAME: runs a case on the first node, with the second as its other view.
across() {
	local option

	for option in "${DATA_PATHS[@]}"; do
		echo "with $option"
		mount_nodes "$option"
		mkdir "$MNT/$FOLDER/$option"
		fs-case "$1" {"$MNT","$NODE2"}/"$FOLDER/$option"
		unmount_gdsfs
		unmount_gdsfs "$NODE2"
	done
}

@test "what one node writes by transfer and closes, the other reads by transfer" {
	across transfer-across
}

@test "what one node writes and closes, the other reads at its next open" {
	across quick-changes
}

@test "POSIX locks hold across nodes" {
	across posix-locks
}

@test "flock holds across nodes" {
	across flocks
}

@test "a signal ends the wait for a lock that the other node holds" {
	across interrupted-waits
}

@test "a tree can be removed at once, with no hidden file left in it" {
	mount_nodes passthrough=yes
	cp -r "$ROOT/fs" "$MNT/$FOLDER/"
	diff -r "$ROOT/fs" "$NODE2/$FOLDER/fs"
	rm -r "${NODE2:?}/$FOLDER"
}

bytes_on_the_network() {
	in_cluster awk '$1 == "lo:" { print $2 }' /proc/net/dev
}

@test "eight cold readers on one node fetch a file about once" {
	size=$((128 << 20))
	make_file data "$size"
	cp data "$CLIENT2/$FOLDER/"
	mount_nodes passthrough=yes
	before=$(bytes_on_the_network)
	for reader in {1..8}; do
		gdsfs read "$MNT/$FOLDER/data" --buffer host --output "copy-$reader" 3>&- &
		readers+=($!)
	done
	for reader in {1..8}; do
		wait "${readers[reader - 1]}"
		cmp data "copy-$reader"
	done
	fetched=$(($(bytes_on_the_network) - before))
	echo "# fetched $((fetched * 100 / size))% of the file" >&3
	((fetched >= size && fetched < size * 3 / 2))
}
