"""curves.png: a run's loss, and each measure of what it was given, over the epochs."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from visual_curricula.machine.disk import replacing

WIDTH, HEIGHT, COLUMNS, ZOOM = 320, 200, 3, 2  # of a panel; the picture is drawn larger and shrunk, to smooth its lines
LEFT, RIGHT, TOP, BOTTOM = 56, 14, 28, 36  # a panel's margins
NOT_DRAWN = ("epoch", "step", "chance", "pairs_per_s", "waiting")


def draw_curves(path: Path, log: list[dict[str, Any]]) -> None:
    """A panel for each number in the log. Beside the loss, one that never changes is left out."""
    curves = {}
    for name in dict.fromkeys(name for line in log for name in line if name not in NOT_DRAWN):
        points = [(line["epoch"] + 1, line[name]) for line in log if isinstance(line.get(name), int | float)]
        if name == "loss" or len({value for _, value in points}) > 1:
            curves[name] = np.array(points, float)
    rows = -(-len(curves) // COLUMNS)
    picture = Image.new("RGB", (ZOOM * WIDTH * COLUMNS, ZOOM * HEIGHT * rows), "white")
    for i, (name, curve) in enumerate(curves.items()):
        title = f"loss (chance {log[-1]['chance']:.3g})" if name == "loss" else name
        picture.paste(_panel(title, curve, len(log)), (ZOOM * WIDTH * (i % COLUMNS), ZOOM * HEIGHT * (i // COLUMNS)))
    with replacing(path) as file:
        picture.reduce(ZOOM).save(file, "PNG", compress_level=1)


def _panel(title: str, curve: np.ndarray, epochs: int) -> Image.Image:
    """The axis starts at 0 unless a value is negative, so that noise does not look like a change."""
    panel = Image.new("RGB", (ZOOM * WIDTH, ZOOM * HEIGHT), "white")
    pen, font = ImageDraw.Draw(panel), ImageFont.load_default(12 * ZOOM)
    left, right, top, bottom = (ZOOM * each for each in (LEFT, WIDTH - RIGHT, TOP, HEIGHT - BOTTOM))
    low = min(curve[:, 1].min(), 0)
    high = max(curve[:, 1].max(), low + 1e-9)
    for share in (0, 0.5, 1):
        y = bottom + share * (top - bottom)
        pen.line([(left, y), (right, y)], "#d5d9dd", ZOOM)
        pen.text((left - 5 * ZOOM, y), f"{low + share * (high - low):.3g}", "black", font, "rm")
    for x, text in ((left, "1"), ((left + right) / 2, "epoch"), (right, str(epochs))):
        pen.text((x, bottom + 6 * ZOOM), text, "black", font, "mt")
    pen.text((left, top - 8 * ZOOM), title, "black", font, "ls")
    xs = left + (curve[:, 0] - 1) / max(epochs - 1, 1) * (right - left)
    ys = bottom + (curve[:, 1] - low) / (high - low) * (top - bottom)
    pen.line(list(zip(xs.tolist(), ys.tolist(), strict=True)), "#0072b2", 2 * ZOOM, joint="curve")
    return panel
