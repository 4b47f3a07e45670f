"""Draws the main comparisons as an SVG of bar charts, each with its own scale."""

from html import escape

from .report import number

# The row, which of its comparisons, and the heading.
PANELS = [
    ("cached", 0, "Large cached file, first load"),
    ("cached", 1, "The same, loaded again by a new process"),
    ("uncached", 0, "Large file, not cached"),
    ("uncached", 1, "A quarter of it, not cached"),
    ("processes", 1, "8 processes, in total"),
    ("write", 0, "Write with fsync"),
    ("small", -1, "Random 4 KiB reads"),
    ("medium", -1, "Random 128 KiB reads"),
    ("files", -1, "Files of 50 KB"),
    ("latency", 0, "One 4 KiB read, lower is better"),
    ("checkpoint", 0, "Cached checkpoint into PyTorch, first load"),
    ("dataloader", 0, "Small files into PyTorch"),
]
LIMITS = {"link", "link, from page cache", "link, no byte twice", "fio", "backing directory"}
OURS, PEER, LIMIT = "#1f6feb", "#8c959f", "#d0d7de"
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, LINE = 460, 205, 190, 19


def _bar(name, figure, scale, y):
    colour = OURS if name.startswith("gdsfs") else LIMIT if name in LIMITS else PEER
    low, median, high = (LABEL_WIDTH + figure[key] * scale for key in ("low", "median", "high"))
    return (
        f'<text x="{LABEL_WIDTH - 6}" y="{y + 11}" text-anchor="end">{escape(name)}</text>'
        f'<rect x="{LABEL_WIDTH}" y="{y}" width="{median - LABEL_WIDTH:.1f}" height="14"'
        f' fill="{colour}"/>'
        f'<path d="M{low:.1f} {y + 7}H{high:.1f}" stroke="#24292f"/>'
        f'<text x="{high + 5:.1f}" y="{y + 11}">{number(figure["median"])}</text>'
    )


def _panel(heading, comparison):
    figures = comparison["figures"]
    scale = BAR_WIDTH / max(figure["high"] for figure in figures.values())
    title = escape(f"{heading} ({comparison['unit']})")
    bars = [
        _bar(name, figure, scale, (index + 2) * LINE)
        for index, (name, figure) in enumerate(figures.items())
    ]
    return [f'<text x="14" y="{LINE + 8}" font-weight="bold">{title}</text>', *bars]


def draw(rows):
    """`rows` maps names to rows in their JSON form. A thin line spans each contender's runs."""
    panels = [
        _panel(heading, rows[name]["comparisons"][index])
        for name, index, heading in PANELS
        if name in rows and rows[name]["comparisons"][index]["figures"]
    ]
    body, top = [], 0
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, panel in enumerate(pair):
            body += [f'<g transform="translate({column * PANEL_WIDTH} {top})">', *panel, "</g>"]
        top += (max(map(len, pair)) + 1) * LINE
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * PANEL_WIDTH}" height="{top + LINE}"'
        ' font-family="sans-serif" font-size="12" fill="#24292f">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *body, "</svg>\n"])
