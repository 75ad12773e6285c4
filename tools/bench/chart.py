"""Draws docs/performance.svg from the first table of docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
LEFT = 230
PIXELS_OF_LIMIT = 150
ROW = 20


def ratios() -> list[tuple[str, float]]:
    """The jobs that have a target against the machine's own limit."""
    rows = [
        [cell.strip() for cell in line.split("|")]
        for line in (DOCS / "performance.md").read_text().splitlines()
    ]
    return [
        (row[1], float(row[6]))
        for row in rows
        if len(row) == 10 and row[5].startswith("`") and re.match(r"\d\.", row[7])
    ]


def main() -> None:
    jobs = ratios()
    height, limit = ROW * (len(jobs) + 2), LEFT + PIXELS_OF_LIMIT
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}">',
        "<style>text { font: 12px sans-serif }</style>",
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{limit}" y="14" text-anchor="middle">the time of cp, cat or openssl</text>',
    ]
    for index, (name, ratio) in enumerate(jobs):
        top, width = ROW * (index + 1) + 5, round(ratio * PIXELS_OF_LIMIT)
        shapes += [
            f'<text x="{LEFT - 8}" y="{top + 12}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{width}" height="{ROW - 4}" fill="#4878a8"/>',
            f'<text x="{LEFT + 4}" y="{top + 12}" fill="white">{ratio:.2f}</text>',
        ]
    shapes += [f'<path d="M{limit} {ROW}V{height - 8}" stroke="black" stroke-dasharray="4 3"/>', "</svg>\n"]
    (DOCS / "performance.svg").write_text("\n".join(shapes))


if __name__ == "__main__":
    main()
