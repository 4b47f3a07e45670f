"""Draws the main comparisons as an SVG of bar charts, each with its own scale."""

import textwrap
from html import escape

from .report import number
from .tables import COST_UNITS, NOTHING, Contest, heading_of, is_limit

PANELS_MAX = 10
OURS, PEER, LIMIT = "#1f6feb", "#8c959f", "#d0d7de"
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, LINE = 460, 205, 190, 19
HEADING_LETTERS, LABEL_LETTERS = 62, 31


def _bar(name, figure, scale, y):
    colour = OURS if name.startswith("gdsfs") else LIMIT if is_limit(name) else PEER
    label = textwrap.shorten(name, LABEL_LETTERS, placeholder=" …")
    low, median, high = (LABEL_WIDTH + figure[key] * scale for key in ("low", "median", "high"))
    return (
        f'<text x="{LABEL_WIDTH - 6}" y="{y + 11}" text-anchor="end">{escape(label)}</text>'
        f'<rect x="{LABEL_WIDTH}" y="{y}" width="{median - LABEL_WIDTH:.1f}" height="14"'
        f' fill="{colour}"/>'
        f'<path d="M{low:.1f} {y + 7}H{high:.1f}" stroke="#24292f"/>'
        f'<text x="{high + 5:.1f}" y="{y + 11}">{number(figure["median"])}</text>'
    )


def _panel(row, comparison):
    """A list of elements, each a line high."""
    figures, unit = comparison["figures"], comparison["unit"]
    scale = BAR_WIDTH / max(figure["high"] for figure in figures.values())
    title = heading_of(row, comparison["title"]).replace("`", "")
    title += f" ({unit}, less is better)" if unit in COST_UNITS else f" ({unit})"
    heading = [
        f'<text x="14" y="{(index + 1) * LINE + 8}" font-weight="bold">{escape(text)}</text>'
        for index, text in enumerate(textwrap.wrap(title, HEADING_LETTERS))
    ]
    return heading + [
        _bar(name, figure, scale, (len(heading) + 1 + index) * LINE)
        for index, (name, figure) in enumerate(figures.items())
    ]


def _panels(rows):
    """Each row's first comparison with a peer."""
    for row in rows.values():
        contested = [each for each in row["comparisons"] if Contest.of(each).peers_lead()]
        if contested:
            yield _panel(row, contested[0])


def draw(rows):
    """`rows` maps names to stored rows. A thin line spans each contender's runs."""
    panels = [*_panels(rows)][:PANELS_MAX] or [[f'<text x="14" y="{LINE + 8}">{NOTHING}</text>']]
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
