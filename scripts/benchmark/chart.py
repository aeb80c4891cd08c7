"""The ratios as an SVG bar chart."""

from html import escape

LEFT, UNIT, ROW, TOP = 270, 210, 22, 44  # Pixels: the labels' width, a ratio of 1, a row, and the heading.
LONGEST = 2.2  # A bar is cut here, and its label has the ratio.
WIDTH = LEFT + int((LONGEST + 0.2) * UNIT)


def chart(rows: list[tuple[str, float, float]]) -> str:
    """Each row is a label, a ratio and its target."""
    bottom = TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 12}" font-family="sans-serif"'
        ' font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="10" y="18" font-weight="bold">appserver ÷ the reference. Less is better; ticks are targets.</text>',
        f'<text x="{LEFT + UNIT}" y="{TOP - 8}" text-anchor="middle" fill="#666">the reference</text>',
        f'<path d="M{LEFT + UNIT} {TOP - 4}V{bottom}" stroke="#999" stroke-dasharray="3 3"/>',
    ]
    for number, (label, ratio, target) in enumerate(rows):
        y, length = TOP + ROW * number, round(min(ratio, LONGEST) * UNIT)
        colour = "#2b7a78" if ratio <= 1 else "#c8763a"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(label.rpartition(",")[0])}</text>',
            f'<rect x="{LEFT}" y="{y + 3}" width="{max(1, length)}" height="14" fill="{colour}"/>',
            f'<path d="M{LEFT + round(target * UNIT)} {y + 1}v18" stroke="#222"/>',
            f'<text x="{LEFT + max(length, round(target * UNIT)) + 6}" y="{y + 14}">{ratio:.2f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
