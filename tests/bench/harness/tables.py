"""Writes the manual's tables from stored rows. Each function takes the rows to show, by name."""

import re
import string
from dataclasses import dataclass

from .report import number

FULL_SIZE = 4 << 30
COST_UNITS = {"ns", "µs", "ms", "s", "MiB", "GiB", "MB", "GB"}  # of which less is better
LIMITS = ("link", "the link", "fio", "backing directory")
# The README shows the first comparison of these, as far as they have been measured.
HEADLINE_ROWS = [
    *["vllm-default", "transformers", "torch-mmap", "diffusers", "llama-cpp"],
    *["copy-loop", "resident-copy-loop"],
]
NAMED_VARIANTS_MAX = 3
NOTHING = "Nothing has been measured on this version yet."


def is_limit(name):
    return name.split(",")[0] in LIMITS


def ours_among(comparison):
    """Where no contender is named for gdsfs, they are all ways of running it."""
    names = [*comparison["figures"], *comparison["problems"]]
    ours = [name for name in names if name.startswith("gdsfs")]
    return ours or [name for name in names if not is_limit(name)]


@dataclass
class Contest:
    """A comparison's medians by contender, the best first."""

    title: str
    unit: str
    ours: dict
    peers: dict
    limits: dict
    runs: int

    @classmethod
    def of(cls, comparison):
        unit, ours = comparison["unit"], ours_among(comparison)
        medians = [(name, figure["median"]) for name, figure in comparison["figures"].items()]
        medians.sort(key=lambda pair: pair[1], reverse=unit not in COST_UNITS)
        # The plain name is gdsfs with its defaults. Without one, every variant counts.
        shown = {"gdsfs", "gdsfs run"} & set(ours) or ours
        return cls(
            comparison["title"],
            unit,
            {name: value for name, value in medians if name in shown},
            {name: value for name, value in medians if name not in ours and not is_limit(name)},
            {name: value for name, value in medians if is_limit(name)},
            min((figure["runs"] for figure in comparison["figures"].values()), default=0),
        )

    def peers_lead(self):
        """How many times better the best peer is than gdsfs at its worst; 0 without both."""
        if not self.ours or not self.peers:
            return 0
        ours, theirs = [*self.ours.values()][-1], next(iter(self.peers.values()))
        worse, better = (theirs, ours) if self.unit in COST_UNITS else (ours, theirs)
        return better / worse if worse else 0

    def our_range(self):
        values = sorted(self.ours.values())
        return f"{' to '.join(dict.fromkeys(map(number, [values[0], values[-1]])))} {self.unit}"

    def our_cell(self):
        if not 1 < len(self.ours) <= NAMED_VARIANTS_MAX:
            return self.our_range()
        return "; ".join(
            f"{number(value)} {self.unit} {re.sub('^gdsfs( run)?,? ', '', name)}"
            for name, value in self.ours.items()
        )


def contests(row):
    """Those that have a figure of gdsfs: beside another, if there are any such."""
    found = [each for each in map(Contest.of, row["comparisons"]) if each.ours]
    return [each for each in found if each.peers or each.limits] or found


def _best_cell(medians):
    if not medians:
        return ""
    name, value = next(iter(medians.items()))
    return f"{number(value)} {name.split(' -')[0]}"


def _peer_cell(row, contest):
    """What still runs under --no-peers is a baseline, and must not pass for the best peer."""
    is_baseline = not row.get("peers", True) and contest.peers.keys() - {"without"}
    return _best_cell(contest.peers) + (" (the others were not run)" if is_baseline else "")


def _table(header, lines):
    rows = [
        "|" + "".join(f" {cell} |" if cell else " |" for cell in row) for row in (header, *lines)
    ]
    return "\n".join([rows[0], "|---" * len(header) + "|", *rows[1:]])


def title_of(row):
    scaled = f", scaled down by `--size {row['size'] >> 20}M`" if row["size"] < FULL_SIZE else ""
    return row["title"] + scaled


def heading_of(row, comparison_title):
    """For one comparison that is shown without the row's others."""
    return title_of(row) + (f": {comparison_title}" if len(row["comparisons"]) > 1 else "")


def _host(row):
    found = row["machine"]
    gpu = f"{found['gpu']}, driver {found['driver']}" if found["gpu"] else "No GPU"
    system = f"Linux {found['kernel'].split('-')[0]}, {found['filesystem']}"
    return f"{gpu}; {found['cores']} cores of {found['cpu']}; {system}; {row['date']}"


def _lines(row):
    """The first and the last comparison. A row that has none gives single values instead."""
    lines = [
        [each.title, each.our_cell(), _peer_cell(row, each), _best_cell(each.limits), each.runs]
        for each in contests(row)
    ] or [[text, number(value), "", "", 1] for text, value in row["values"].items()]
    if len(lines) == 1 and len(row["comparisons"]) == 1:
        return [[title_of(row), *lines[0][1:]]]
    first = [[f"{title_of(row)}: {line[0]}", *line[1:]] for line in lines[:1]]
    return first + [[f"The same: {line[0]}", *line[1:]] for line in lines[1:][-1:]]


def figures(rows):
    if not rows:
        return NOTHING
    hosts = dict(
        zip(dict.fromkeys(map(_host, rows.values())), string.ascii_uppercase, strict=False)
    )
    lines = [
        [f"`{name}`" if index == 0 else "", *line, hosts[_host(row)]]
        for name, row in rows.items()
        for index, line in enumerate(_lines(row))
    ]
    legend = "\n".join(f"- {letter}: {host}" for host, letter in hosts.items())
    header = ["Row", "Work", "gdsfs", "Best peer", "Limit", "Runs", "Host"]
    return f"{_table(header, lines)}\n\n{legend}"


def wins(rows):
    """For each row, every comparison that a peer wins, and its widest lead."""
    lines = []
    for name, row in rows.items():
        lost = [each for each in contests(row) if each.peers_lead() > 1]
        if lost:
            worst = max(lost, key=Contest.peers_lead)
            others = "; ".join(each.title for each in lost if each is not worst)
            peer, lead = next(iter(worst.peers)), 100 * (worst.peers_lead() - 1)
            lines.append(
                f"- `{name}`, {worst.title}: {peer}, by {lead:.{0 if lead >= 1 else 1}f}%"
                + (f". By less: {others}" if others else "")
            )
    return "\n".join(lines) or "In none of the rows above."


def headline(rows):
    chosen = [rows[name] for name in HEADLINE_ROWS if name in rows and contests(rows[name])]
    if not chosen:
        return NOTHING
    lines = []
    for row in chosen:
        contest = contests(row)[0]
        without = contest.peers.get("without")
        without = "" if without is None else f"{number(without)} {contest.unit}"
        lines.append([heading_of(row, contest.title), contest.our_range(), without])
    gpus = " or ".join(dict.fromkeys(row["machine"]["gpu"] for row in chosen))
    return _table([f"On an {gpus}", "Under `gdsfs run`", "Without"], lines)
