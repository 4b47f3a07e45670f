# gdsfs read and gdsfs write.
# bats file_tags=gpu

load ../helpers

SIZE=3146001

setup() {
	common_setup
	make_file "$BACKING/data" $SIZE
	mount_gdsfs
}

# slice FILE OFFSET LENGTH
slice() {
	dd if="$1" skip="$2" count="$3" iflag=skip_bytes,count_bytes bs=1M status=none
}

@test "read is one transfer by the mount, and reports its route and rate" {
	for buffer in host gpu:0; do
		run -0 gdsfs read "$MNT/data" --buffer $buffer --output copy
		[[ ${lines[0]} =~ ^read\ $SIZE\ bytes\ into\ $buffer.*\ GB/s$ ]]
		[[ ${lines[1]} =~ ^route\ (dma|pinned|staged|direct) ]]
		cmp copy "$BACKING/data"
	done
	counter_is read_requests 2
	counter_is read_bytes $((2 * SIZE))
	counter_is registered_buffers 0
}

@test "read takes a range, and stops at the end of the file" {
	for range in "513 4097" "$((SIZE - 7)) 100" "$SIZE 1" "5000000000 1" "1 0"; do
		read -r offset length <<<"$range"
		gdsfs read -q "$MNT/data" --offset "$offset" --length "$length" --output - >copy
		slice "$BACKING/data" "$offset" "$length" | cmp - copy
	done
}

@test "what is larger than the buffer moves in several transfers" {
	gdsfs read -q "$MNT/data" --offset 1 --buffer-size 1M --output copy
	slice "$BACKING/data" 1 $SIZE | cmp - copy
	counter_is read_requests 4
	gdsfs write -q "$MNT/new" --buffer-size 1M --input - < <(cat "$BACKING/data")
	cmp "$BACKING/new" "$BACKING/data"
	counter_is write_requests 4
}

@test "the output is replaced whole, and is left alone by a read that fails" {
	make_file copy 1M
	gdsfs read -q "$MNT/data" --length 10 --output copy
	slice "$BACKING/data" 0 10 | cmp - copy
	run -1 gdsfs read "$MNT/data" --buffer host --engine dma --output copy
	assert_contains "$output" "engine=dma, but "
	slice "$BACKING/data" 0 10 | cmp - copy
	gdsfs read -q "$MNT/data" --output /dev/null
	run -1 gdsfs read "$MNT/data" --output /dev/full
	assert_contains "$output" "/dev/full: No space left"
}

@test "a file is not its own output or input" {
	cp "$BACKING/data" before
	run -1 gdsfs read "$MNT/data" --length 10 --output "$MNT/data"
	run -1 gdsfs write "$MNT/data" --offset 10 --input "$MNT/data"
	cmp before "$BACKING/data"
}

@test "write creates a file from a file, a pipe or nothing" {
	make_file input 17M
	gdsfs write -q "$MNT/from-file" --buffer gpu --durable --input input
	cmp input "$BACKING/from-file"
	printf 'a pipe' | gdsfs write -q "$MNT/from-pipe" --buffer host --input -
	assert_equal "$(cat "$BACKING/from-pipe")" "a pipe"
	gdsfs write -q "$MNT/from-proc" --buffer host --input /proc/version
	cmp /proc/version "$BACKING/from-proc"
	gdsfs write -q "$MNT/empty" --buffer host --input /dev/null
	assert_equal "$(stat -c %s "$BACKING/empty")" 0
	counter_is write_requests 3
}

@test "write changes its range alone, or appends" {
	printf 0123456789 >"$MNT/text"
	printf abc >input
	gdsfs write -q "$MNT/text" --offset 2 --input input
	gdsfs write -q "$MNT/text" --append --buffer-size 2 --input input
	assert_equal "$(cat "$MNT/text")" 01abc56789abc
}

@test "a write that cannot start creates no file" {
	run -1 gdsfs write "$MNT/new" --input missing
	assert_contains "$output" "missing: No such file"
	run -1 gdsfs write "$MNT/new" --input .
	run -1 gdsfs write "$MNT/new" --buffer gpu:99 --input "$BACKING/data"
	assert_contains "$output" "there is no GPU 99"
	[[ ! -e $BACKING/new ]]
}

@test "what is no regular file is refused at once" {
	mkfifo "$BACKING/fifo"
	run -1 timeout 5 gdsfs read "$MNT/fifo"
	run -1 timeout 5 gdsfs write "$MNT/fifo" --input "$BACKING/data"
	assert_contains "$output" "Not a regular file"
	run -1 gdsfs read "$MNT"
	assert_contains "$output" "Is a directory"
	run -1 gdsfs read "$MNT/missing"
	assert_contains "$output" "$MNT/missing: No such file"
}

@test "off a mount, both say so and work in process" {
	run -0 gdsfs write plain --input "$BACKING/data"
	assert_contains "$output" "not on a gdsfs mount"
	gdsfs read -q plain --output - | cmp - "$BACKING/data"
}

@test "with no GPU the default is host memory, and asking for a GPU is an error" {
	export CUDA_VISIBLE_DEVICES=
	run -0 gdsfs read "$MNT/data" --output copy
	assert_contains "$output" "into host memory (no GPU found)"
	cmp copy "$BACKING/data"
	run -1 gdsfs read "$MNT/data" --buffer gpu
	assert_contains "$output" "'gdsfs doctor' says why"
}
