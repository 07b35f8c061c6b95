"""Draws the ratios that race.py printed: `python bench/chart.py < race.txt > docs/race.svg`."""

import re
import sys

LEFT, ROW, UNIT, TOP, GOAL = 170, 22, 60, 46, 2


def main() -> None:
    found = re.findall(r"^  (\w+ [\w-]+) +([\d.]+)x", sys.stdin.read(), re.MULTILINE)
    cells = [(cell, float(ratio)) for cell, ratio in found]
    width, bottom = LEFT + UNIT * max(ratio for _, ratio in cells) + 60, TOP + ROW * len(cells)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{bottom + 28}"')
    print(' font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>')
    print('<text x="10" y="22" font-weight="bold">The fastest peer\'s time, divided by landfall\'s</text>')
    for mark, label in ((1, "level"), (GOAL, "goal")):
        x = LEFT + UNIT * mark
        print(f'<path d="M{x} {TOP - 6}V{bottom + 4}" stroke="#999" stroke-dasharray="3"/>')
        print(f'<text x="{x}" y="{bottom + 20}" text-anchor="middle" fill="#555">{label}</text>')
    for row, (cell, ratio) in enumerate(cells):
        y, colour = TOP + ROW * row, "#2f6f9f" if ratio >= GOAL else "#d08a2e"
        print(f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{cell}</text>')
        print(f'<rect x="{LEFT}" y="{y}" width="{UNIT * ratio:.0f}" height="{ROW - 5}" fill="{colour}"/>')
        print(f'<text x="{LEFT + UNIT * ratio + 6:.0f}" y="{y + 13}">{ratio:.1f}x</text>')
    print("</svg>")


if __name__ == "__main__":
    main()
