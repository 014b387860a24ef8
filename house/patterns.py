"""Grey patterns that tile. A material blends its two colours by one of them."""

from functools import cache

import numpy as np

TEXELS = 128
LEVELS = 7  # level k is blurred for pixels that cover 2**k texels
# The cue sets' textures, one a category. Each has four periods a tile.
MOTIFS = (
    *("stripes", "checks", "dots", "zigzag", "grid", "blotches"),
    *("rings", "diagonals", "triangles", "bars", "diamonds", "speckle"),
)
NAMES = (
    "plain",
    *MOTIFS,
    "grain",
    "planks",
    "tiles",
    "bricks",
    "weave",
    "marble",
    "clouds",
    "kilim",
    "sprigs",
)


def blurred(image: np.ndarray, across: float, down: float) -> np.ndarray:
    """A Gaussian blur that wraps around; the widths are in texels."""
    frequency = np.fft.fftfreq(TEXELS)
    gain = np.exp(-2 * np.pi**2 * ((across * frequency) ** 2 + (down * frequency[:, None]) ** 2))
    return np.fft.ifft2(np.fft.fft2(image) * gain).real


def wave(phase: np.ndarray) -> np.ndarray:
    """A triangle wave of period 1: 0 at whole numbers, 1 halfway between."""
    return 2 * abs(phase - np.round(phase))


@cache
def patterns() -> dict[str, np.ndarray]:
    """Each pattern as (TEXELS, TEXELS) float32, from 0 to 1."""
    rng = np.random.default_rng(0)

    def noise(across: float, down: float) -> np.ndarray:
        field = blurred(rng.normal(size=(TEXELS, TEXELS)), across, down)
        return (field - field.mean()) / field.std()

    v, u = (np.mgrid[:TEXELS, :TEXELS] + 0.5) / TEXELS * 4
    row = (2 * v).astype(int)
    along = u / 4 + rng.random(8)[row]  # along a plank, from its joint
    gaps = (wave(2 * v) < 0.1) | (wave(along) < 0.012)
    diamond = wave(u / 2) + wave(v / 2)
    made = {
        "plain": 0 * u,
        "stripes": wave(v) > 0.5,
        "checks": (wave(u) > 0.5) ^ (wave(v) > 0.5),
        "dots": np.hypot(wave(u), wave(v)) < 0.62,
        "zigzag": wave(v + 0.6 * wave(u * 0.75)) > 0.5,
        "grid": np.minimum(wave(u), wave(v)) < 0.3,
        "blotches": noise(7, 7) > 0,
        "rings": wave(np.hypot(wave(u / 2), wave(v / 2)) * 1.25) > 0.5,
        "diagonals": wave(0.75 * (u + v)) > 0.5,
        "triangles": wave(u * 0.75) > (v * 0.75) % 1,
        "bars": wave(u) > 0.5,
        "diamonds": (wave((u + v) / 2) > 0.5) ^ (wave((u - v) / 2) > 0.5),
        "speckle": noise(2.5, 2.5) > 0.2,
        "grain": 0.45 + 0.17 * noise(20, 0.8) + 0.1 * noise(25, 5),
        "planks": np.where(gaps, 1, 0.1 + 0.4 * rng.random(8)[row] + 0.08 * noise(14, 0.7)),
        "tiles": np.where(np.minimum(wave(u), wave(v)) < 0.07, 1, 0.1 + 0.05 * noise(5, 5)),
        "bricks": np.where((wave(2 * v) < 0.16) | (wave(u + row / 2) < 0.07), 1, 0.15 + 0.1 * noise(4, 2)),
        "weave": 0.5 + 0.15 * noise(3, 0.5) + 0.15 * noise(0.5, 3),
        "marble": np.exp(-abs(noise(12, 7) + 0.2 * noise(2, 2)) * 4),
        "clouds": 0.5 + 0.2 * noise(12, 12) + 0.12 * noise(4, 4) + 0.08 * noise(1.2, 1.2),
        "kilim": np.where(wave(v / 2) < 0.14, wave(2 * u) > 0.5, wave(diamond * 1.5) > 0.55),
        "sprigs": sum(
            np.hypot(wave(u + s), wave(v + s)) < 0.3 + 0.14 * np.cos(4 * np.arctan2(wave(v + s), wave(u + s)))
            for s in (0, 0.5)
        ),
    }
    return {name: np.clip(np.asarray(made[name], np.float32), 0, 1) for name in NAMES}


@cache
def atlas() -> np.ndarray:
    """(patterns x LEVELS, TEXELS + 1, TEXELS + 1): each ever more blurred, with its first edges repeated."""
    widths = [0.36 * 2**level for level in range(LEVELS)]
    stack = [blurred(pattern, width, width) for pattern in patterns().values() for width in widths]
    return np.pad(np.array(stack, np.float32).clip(0, 1), ((0, 0), (0, 1), (0, 1)), mode="wrap")
