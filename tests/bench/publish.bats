#!/usr/bin/env bats
# tests/bench/publish, on runs that are made up here and never leave the scratch folder.
# shellcheck disable=SC2016 # the backquotes are Markdown's

load ../helpers

setup() {
	common_setup
	mkdir docs
	cp "$ROOT/README.md" .
	cp "$ROOT/docs/performance.md" docs
	echo '{"current_since": "2001-01-01", "rows": {}}' >docs/performance.json
}

publish() {
	"$ROOT/tests/bench/publish" --root . "$@"
}

# write_run FILE DATE ROWS UNIT MEDIANS [EDIT]: each of the rows gets one comparison.
write_run() {
	jq -n --arg date "$2" --arg rows "$3" --arg unit "$4" --argjson medians "$5" '{
		$date, measurement: true, size: 4294967296,
		machine: {gpu: "GPU of \($date)", driver: "1", cpu: "CPU", cores: 2, kernel: "6", filesystem: "xfs"},
		rows: [$rows | splits(" ") | {
			name: ., title: "Title of \(.)", options: [], problem: null, targets: [],
			comparisons: [{title: "once", $unit, problems: {}, figures:
				($medians | map_values({median: ., low: ., high: ., samples: [.]}))}]}]
	} | '"${6-.}" >"$1"
}

@test "the manual's tables and chart are those of the stored figures" {
	cp "$ROOT"/docs/performance.* docs
	publish
	for file in README.md docs/performance.{md,svg,json}; do
		diff "$ROOT/$file" "$file"
	done
	(($(wc -l <docs/performance.md) <= 160))
}

@test "runs merge row by row, each with its own date and machine, and an outdated row is not shown" {
	write_run old.json 2000-01-01 write GB/s '{"gdsfs": 9}'
	write_run a.json 2001-01-01 "cached small" GB/s '{"gdsfs": 5, "slow": 1, "fast": 4, "link": 6}'
	write_run b.json 2002-01-01 "cached transformers" s '{"gdsfs run": 0.5, "without": 3}'
	publish old.json a.json
	publish b.json
	grep -Fx '| `transformers` | Title of transformers | 0.5 s | 3 without | | 1 | A |' docs/performance.md
	grep -Fx '| `small` | Title of small | 5 GB/s | 4 fast | 6 link | 1 | B |' docs/performance.md
	grep -x -- '- B: GPU of 2001-01-01, .* 2001-01-01' docs/performance.md
	grep -Fx '| Title of transformers | 0.5 s | 3 s |' README.md
	grep -q 'Title of small' docs/performance.svg
	not grep 'Title of write' docs/performance.{md,svg}
	assert_equal "$(jq -r '.rows | .cached.date, .write.date' docs/performance.json | xargs)" \
		"2002-01-01 2000-01-01"
}

@test "a headline says which of a row's comparisons it shows" {
	write_run a.json 2001-01-01 llama-cpp s '{"gdsfs run": 1, "without": 4}' \
		'.rows[0].comparisons |= [.[0], .[0] + {title: "twice"}]'
	publish a.json
	grep -Fx '| Title of llama-cpp: once | 1 s | 4 s |' README.md
}

@test "a peer's win is named, by rate or by time, and against gdsfs's worst variant" {
	write_run a.json 2001-01-01 small GB/s '{"gdsfs, a": 4, "gdsfs, b": 8, "peer": 5, "fio": 9}'
	write_run b.json 2001-01-01 latency µs '{"gdsfs": 15, "quick": 10, "slow": 20}'
	write_run c.json 2001-01-01 cached µs '{"gdsfs": 1, "slow": 2}' '.peers = false'
	publish a.json b.json c.json
	grep -F '| 2 slow (the others were not run) |' docs/performance.md
	grep -F '| 8 GB/s b; 4 GB/s a | 5 peer | 9 fio |' docs/performance.md
	assert_equal "$(grep '^- `[a-z]*`, once' docs/performance.md)" \
		$'- `small`, once: peer, by 25%\n- `latency`, once: quick, by 50%'
}

@test "a row that failed, was tuned or would lose something is left out, with the reason" {
	write_run good.json 2002-01-01 cached GB/s '{"gdsfs": 5, "peer": 4}'
	publish good.json
	cp docs/performance.json before
	while IFS='|' read -r edit reason; do
		write_run bad.json 2002-01-01 cached GB/s '{"gdsfs": 7, "peer": 4}' "$edit"
		run -0 publish bad.json
		assert_contains "$output" "left out: $reason"
		cmp before docs/performance.json
	done <<-'END'
		.rows[0].options = ["threads=1"]|it was run with mount options
		.rows[0].problem = "failed: timed out"|failed: timed out
		.rows[0].comparisons[0].problems["gdsfs, b"] = "failed: wrong bytes"|gdsfs, b failed: wrong bytes
		.date = "2001-06-01"|the stored row is newer
		del(.rows[0].comparisons[0].figures.peer)|it lacks peer
		.size = 1048576|the stored row is of a larger size
	END
	publish --force bad.json
	grep -F 'Title of cached, scaled down by `--size 1M` | 7 GB/s' docs/performance.md
	run -1 publish README.md
	assert_contains "$output" "README.md: not the JSON of tests/bench/run"
}

@test "each row that is listed has a name of its own, and can be published" {
	rows=$("$ROOT/tests/bench/run" --list | awk '/^ / { print $1 }')
	assert_equal "$(sort <<<"$rows" | uniq -d)" ""
	write_run a.json 2001-01-01 "$(xargs <<<"$rows")" GB/s '{"gdsfs": 5}' \
		'.rows[0] += {comparisons: [], targets: [{text: "MiB", value: 3}, {text: "no", value: null}]}'
	publish a.json
	assert_equal "$(grep -c '^| `' docs/performance.md)" "$(wc -l <<<"$rows")"
	grep -F ': MiB | 3 |' docs/performance.md
}
