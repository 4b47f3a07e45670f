# A mount as a container gets it: by a bind mount, with no privilege of its own.

load ../helpers

setup() {
	common_setup
	require_root
	mkdir "$SCRATCH/volume" "$SCRATCH/inside"
	mount --bind "$SCRATCH/volume" "$SCRATCH/volume"
	mount --make-shared "$SCRATCH/volume"
	MNT=$SCRATCH/volume/data
	make_file "$BACKING/file" 1M
}

# The volume appears at $SCRATCH/inside, as with Docker's rslave or Kubernetes' HostToContainer.
start_container() {
	unshare --mount --propagation slave --pid --fork --kill-child --mount-proc --ipc --net \
		bash -c 'mount --rbind "$SCRATCH/volume" "$SCRATCH/inside" && exec sleep 60' 3>&- &
	wait_until pgrep -P $! -x sleep
	container=$(pgrep -P $! -x sleep)
}

read_in_container() {
	nsenter --target "$container" --mount --pid --ipc --net as_user alice setpriv --no-new-privs \
		gdsfs read --quiet "$SCRATCH/inside/data/file" --buffer "$1" --output - |
		cmp - "$BACKING/file"
}

@test "an ordinary user in a container transfers through a bind mount" {
	mount_gdsfs -o allow_other
	start_container
	read_in_container host
	read_in_container gpu
	counter_is read_requests 2
}

@test "a running container sees a new mount, if it has the folder above" {
	mount_gdsfs -o allow_other
	start_container
	gdsfs umount --lazy "$MNT"
	mount_gdsfs -o allow_other
	read_in_container gpu
	counter_is read_requests 1
}
