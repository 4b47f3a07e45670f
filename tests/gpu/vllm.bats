# Real vLLM servers, with gdsfs installed from the wheel that `make wheel` has built.

load ../support/helpers

export BATS_TEST_TIMEOUT=400

# serve NAME COMMAND...: starts a server in the background. Several share the GPU.
serve() {
	"${@:2}" --uds "$1.socket" --enforce-eager --max-num-seqs 2 --max-model-len 128 \
		--gpu-memory-utilization 0.05 --kv-cache-memory-bytes 64M >"$1.log" 2>&1 3>&- &
	servers[$1]=$!
}

is_up_or_gone() {
	grep -q "startup complete" "$1.log" || is_gone "${servers[$1]}"
}

# complete_once NAME: writes the server's answer to NAME.text, and ends it.
complete_once() {
	wait_until --timeout 300 is_up_or_gone "$1"
	"$PYTHON" "$BATS_TEST_DIRNAME/vllm_client.py" complete "$1.socket" >"$1.text" ||
		fail "$(tail -n 40 "$1.log")"
	kill "${servers[$1]}"
	wait_until --timeout 30 is_gone "${servers[$1]}"
}

@test "vllm serve gives the same tokens under gdsfs run and by the plugin, also from a resident copy" {
	require_gpu
	"$PYTHON" -c "import importlib.util as u; assert u.find_spec('vllm')" || skip "needs vLLM"
	compgen -G "$SOURCE_BUILD/gdsfs-*.whl" || skip "needs make wheel"
	"$PYTHON" -m pip install --quiet --no-deps --no-index --target site "$SOURCE_BUILD"/gdsfs-*.whl
	export PYTHONPATH=$PWD/site${PYTHONPATH:+:$PYTHONPATH} VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1
	"$PYTHON" "$BATS_TEST_DIRNAME/vllm_client.py" save_model "$BACKING"
	size=$(stat -c %s "$BACKING/model.safetensors")
	mount_gdsfs
	gdsfs pin --gpu 0 --resident "$MNT/model.safetensors"

	declare -A servers
	vllm=("$PYTHON" -m vllm.entrypoints.cli.main serve)
	serve plain "${vllm[@]}" "$BACKING"
	serve run site/bin/gdsfs run --summary -- "${vllm[@]}" "$BACKING"
	serve plugin "${vllm[@]}" "$BACKING" --load-format gdsfs
	serve resident-run site/bin/gdsfs run -- "${vllm[@]}" "$MNT"
	serve resident-plugin "${vllm[@]}" "$MNT" --load-format gdsfs
	for name in plain run plugin resident-run resident-plugin; do
		complete_once "$name"
		assert_equal "$(cat "$name.text")" "$(cat plain.text)"
	done
	(($(tr ' ' '\n' <plain.text | sort -u | wc -l) > 4))
	assert_contains "$(grep '^gdsfs:' run.log)" "served 88.00 MiB in 30 copies"
	(($(counter read_bytes_resident) > 19 * size / 10))
}
