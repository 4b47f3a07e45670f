# What the cuFile suites share.
# shellcheck shell=bash disable=SC2154

load ../helpers

# quietly COMMAND...: runs it by `gdsfs run`. It must succeed, and leave no message and no file.
quietly() {
	run --separate-stderr timeout 100 gdsfs run -- "$@"
	assert_equal "$stderr" ""
	assert_equal "$status" 0
	assert_equal "$(ls -A)" ""
}

# nvidia_cufile: prints the path of NVIDIA's library, from $NVIDIA_CUFILE, a wheel or the toolkit.
nvidia_cufile() {
	local folder

	[[ ${NVIDIA_CUFILE-} ]] && echo "$NVIDIA_CUFILE" && return
	for folder in $("$PYTHON" -c 'import sys; print(*sys.path)') "$ROOT/.deps/peers"; do
		compgen -G "$folder/nvidia/*/lib/libcufile.so.0" | head -n 1 | grep . && return
	done
	compgen -G "${CUDA_HOME:-/usr/local/cuda}/lib64/libcufile.so.0"
}

# with_udev_record FOLDER COMMAND...: NVIDIA's library refuses a device that udev does not know.
with_udev_record() {
	local record

	record=/run/udev/data/b$(findmnt -nfro MAJ:MIN -T "$1")
	if [[ -e $record ]]; then
		"${@:2}"
		return
	fi
	# shellcheck disable=SC2016
	unshare --mount sh -c 'mount -t tmpfs tmpfs /run && mkdir -p /run/udev/data &&
		printf "E:ID_FS_USAGE=filesystem\nE:ID_FS_TYPE=%s\n" "$2" >"$1" &&
		shift 2 && exec "$@"' sh "$record" "$(findmnt -nfo FSTYPE -T "$1")" "${@:2}"
}
