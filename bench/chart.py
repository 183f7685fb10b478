"""Draws the manual's charts as SVG."""

from collections.abc import Mapping, Sequence
from html import escape
from math import ceil, floor, log2

from measure import Timing

WIDTH, LEFT, RIGHT = 900, 440, 840
TOP, ROW_HEIGHT, BAR_HEIGHT = 44, 26, 16
FASTER, SLOWER = "#2a6fb0", "#c4502b"
COLOURS = ("#555555", FASTER, "#1b9e77", SLOWER, "#8856a7")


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
    return _picture(bottom + 30, parts)


def loss_chart(curves: Mapping[str, Sequence[tuple[float, ...]]]) -> str:
    """Each point is a step, the seconds so far, and a loss. The two panels share the axis of the loss."""
    top, bottom, panel = 40, 320, 380
    points = [point for curve in curves.values() for point in curve]
    lowest, highest = floor(10 * min(p[2] for p in points)), ceil(10 * max(p[2] for p in points))

    def height(loss: float) -> float:
        return bottom - (bottom - top) * (10 * loss - lowest) / (highest - lowest)

    parts = [_text(10, 20, "held-out loss", "start")]
    for index, name in enumerate(curves):
        parts.append(f'<g fill="{COLOURS[index]}">{_text(300 + 80 * index, 20, name, "start")}</g>')
    for column, (left, title) in enumerate([(50, "steps"), (490, "seconds of training")]):
        end = ceil(max(point[column] for point in points) / 4) * 4
        for tenth in range(lowest, highest + 1):
            parts.append(f'<path d="M{left} {height(tenth / 10):.1f}h{panel}" stroke="#ddd"/>')
            parts.append(_text(left - 6, height(tenth / 10) + 4, f"{tenth / 10:.1f}", "end"))
        parts += [_text(left + panel * i / 4, bottom + 16, f"{end * i // 4}", "middle") for i in range(5)]
        parts.append(_text(left + panel / 2, bottom + 34, title, "middle"))
        for colour, curve in zip(COLOURS, curves.values(), strict=False):
            line = " ".join(f"{left + panel * p[column] / end:.1f},{height(p[2]):.1f}" for p in curve)
            parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
    return _picture(bottom + 44, parts)


def _picture(height: int, parts: list[str]) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
