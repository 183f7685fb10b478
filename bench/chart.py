"""Draws optx's speed-ups as an SVG bar chart."""

from collections.abc import Sequence
from html import escape
from math import ceil, floor, log2

from measure import Timing

WIDTH, LEFT, RIGHT = 900, 440, 840
TOP, ROW_HEIGHT, BAR_HEIGHT = 44, 26, 16
FASTER, SLOWER = "#2a6fb0", "#c4502b"


def speed_up_chart(timings: Sequence[Timing]) -> str:
    """Bars start at 1 on a logarithmic axis, so a case that optx loses points to the left."""
    rows = [(timing.case.title, timing.speed_up) for timing in timings if timing.speed_up]
    powers = [log2(speed_up) for _, speed_up in rows]
    lowest, highest = floor(min([0, *powers])), ceil(max([1, *powers]))
    bottom = TOP + ROW_HEIGHT * len(rows)

    def position(speed_up: float) -> float:
        return LEFT + (RIGHT - LEFT) * (log2(speed_up) - lowest) / (highest - lowest)

    parts = [_text(WIDTH / 2, 24, "optx's speed-up over the fastest peer", "middle")]
    for tick in (2.0**power for power in range(lowest, highest + 1)):
        parts.append(f'<path d="M{position(tick):.1f} {TOP}V{bottom}" stroke="#ddd"/>')
        parts.append(_text(position(tick), bottom + 18, f"{tick:g}×", "middle"))
    for index, (title, speed_up) in enumerate(rows):
        y = TOP + ROW_HEIGHT * index + (ROW_HEIGHT - BAR_HEIGHT) / 2
        start, end = sorted([position(1), position(speed_up)])
        parts += [
            _text(LEFT - 10, y + 12, title, "end"),
            f'<rect x="{start:.1f}" y="{y:g}" width="{end - start:.1f}" height="{BAR_HEIGHT}" '
            f'fill="{FASTER if speed_up >= 1 else SLOWER}"/>',
            _text(end + 6, y + 12, f"{speed_up:.2f}×", "start"),
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
