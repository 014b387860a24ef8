"""The corruptions written the slow, obvious way, one picture at a time: the tests' reference, and a peer.

Each takes a picture of floats from 0 to 1, a numpy generator and its row of the table. No length is scaled.
"""

import colorsys
import io
import itertools
import math

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from visual_curricula.views.corruptions import arguments_of


def corrupt(picture: np.ndarray, name: str, strength: int, rng: Generator) -> np.ndarray:
    return as_bytes(globals()[name](picture / 255, rng, *arguments_of(name, strength, len(picture))))


def as_bytes(x: np.ndarray) -> np.ndarray:
    return (np.clip(x, 0, 1) * 255 + 1e-9).astype(np.uint8)


def blurred(x: np.ndarray, sigma: float, cut: int, border: int) -> np.ndarray:
    width = 2 * int(cut * sigma + 0.5) + 1
    return cv2.GaussianBlur(x, (width, width), sigma, borderType=border)


def sampled(x: np.ndarray, rows: np.ndarray, columns: np.ndarray, border: int) -> np.ndarray:
    """Bilinear interpolation of (size, size, channels)."""
    size = len(x)
    reach = math.ceil(max(np.abs(rows).max(), np.abs(columns).max())) + 1
    inside = np.array([cv2.borderInterpolate(place, size, border) for place in range(-reach, reach + 1)])
    total = np.zeros((*rows.shape, x.shape[2]))
    for down, right in itertools.product((0, 1), repeat=2):
        row, column = np.floor(rows).astype(int) + down, np.floor(columns).astype(int) + right
        weight = (1 - np.abs(rows - row)) * (1 - np.abs(columns - column))
        total += weight[..., None] * x[inside[row + reach], inside[column + reach]]
    return total


def zoomed(x: np.ndarray, zoom: float) -> np.ndarray:
    size = len(x)
    crop = math.ceil(size / zoom)
    places = (size - crop) // 2 + np.linspace(0, crop - 1, round(crop * zoom))
    places = places[(len(places) - size) // 2 :][:size]
    rows, columns = np.meshgrid(places, places, indexing="ij")
    return sampled(x, rows, columns, cv2.BORDER_REPLICATE)


def streaked(x: np.ndarray, radius: int, sigma: float, degrees: float) -> np.ndarray:
    places, total = np.arange(len(x)), np.zeros(x.shape)
    weights = [math.exp(-(distance**2) / (2 * sigma**2)) for distance in range(2 * radius + 1)]
    for distance, weight in enumerate(weights):
        rows = places + math.ceil(distance * math.sin(math.radians(degrees)) - 0.5)
        columns = places + math.ceil(distance * math.cos(math.radians(degrees)) - 0.5)
        total += weight * x.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    return as_bytes(total / sum(weights)) / 255


def gaussian_noise(x: np.ndarray, rng: Generator, deviation: float) -> np.ndarray:
    return x + rng.normal(0, deviation, x.shape)


def shot_noise(x: np.ndarray, rng: Generator, photons: int) -> np.ndarray:
    return rng.poisson(x * photons) / photons


def impulse_noise(x: np.ndarray, rng: Generator, share: float) -> np.ndarray:
    return np.where(rng.random(x.shape) < share, rng.integers(0, 2, x.shape), x)


def defocus_blur(x: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    offsets = range(-max(int(radius), 8), max(int(radius), 8) + 1)
    disc = np.array([[i * i + j * j <= radius * radius for j in offsets] for i in offsets])
    width = 5 if radius > 8 else 3
    return cv2.filter2D(x, -1, cv2.GaussianBlur(disc / disc.sum(), (width, width), sigma))


def glass_blur(x: np.ndarray, rng: Generator, sigma: float, reach: int, passes: int) -> np.ndarray:
    x = as_bytes(blurred(x, sigma, 4, cv2.BORDER_REPLICATE))
    width = len(x) - 2 * reach
    for _ in range(passes):
        steps = np.floor(rng.uniform(-reach, reach, (2, width, width))).astype(int)
        for i, j in itertools.product(reversed(range(width)), repeat=2):
            here = (reach + 1 + i, reach + 1 + j)
            there = (here[0] + steps[0, i, j], here[1] + steps[1, i, j])
            x[here], x[there] = x[there], x[here]  # both sides are views, so this copies one way
    return blurred(x / 255, sigma, 4, cv2.BORDER_REPLICATE)


def motion_blur(x: np.ndarray, rng: Generator, radius: int, sigma: float) -> np.ndarray:
    return streaked(x, radius, sigma, rng.uniform(-45, 45))


def zoom_blur(x: np.ndarray, rng: Generator, count: int, step: float) -> np.ndarray:
    return np.mean([x, *(zoomed(x, zoom) for zoom in np.arange(1, 2, step)[:count])], 0)


def snow(
    x: np.ndarray, rng: Generator, mean: float, sd: float, zoom: float, cut: float, radius: int, sigma: float, w: float
) -> np.ndarray:
    flakes = zoomed(rng.normal(mean, sd, x.shape[:2])[..., None], zoom)
    flakes[flakes < cut] = 0
    streaks = streaked(as_bytes(flakes) / 255, radius, sigma, rng.uniform(-135, -45))
    grey = (x * [0.299, 0.587, 0.114]).sum(2, keepdims=True)
    return w * x + (1 - w) * np.maximum(x, 1.5 * grey + 0.5) + streaks + np.rot90(streaks, 2)


def fog(x: np.ndarray, rng: Generator, amount: float, decay: float) -> np.ndarray:
    side = 2 ** math.ceil(math.log2(len(x)))
    noise, heights = rng.uniform(-1, 1, (side, side)), np.zeros((side, side))
    for level in range(int(math.log2(side))):
        half = side >> (level + 1)
        diagonal = [(-half, -half), (-half, half), (half, -half), (half, half)]
        straight = [(-half, 0), (half, 0), (0, -half), (0, half)]
        for top, left, neighbours in ((half, half, diagonal), (0, half, straight), (half, 0, straight)):
            rows, columns = np.mgrid[top : side : 2 * half, left : side : 2 * half]
            around = [heights[(rows + down) % side, (columns + right) % side] for down, right in neighbours]
            heights[rows, columns] = np.mean(around, 0) + noise[rows, columns] / decay ** (2 * level)
    heights = (heights - heights.min()) / np.ptp(heights)
    return (x + amount * heights[: len(x), : len(x), None]) * x.max() / (x.max() + amount)


def brightness(x: np.ndarray, rng: Generator, amount: float) -> np.ndarray:
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in x.reshape(-1, 3).tolist()]
    rgb = [colorsys.hsv_to_rgb(hue, saturation, min(value + amount, 1)) for hue, saturation, value in hsv]
    return np.reshape(rgb, x.shape)


def contrast(x: np.ndarray, rng: Generator, kept: float) -> np.ndarray:
    return x.mean((0, 1)) + kept * (x - x.mean((0, 1)))


def elastic_transform(x: np.ndarray, rng: Generator, gain: float, sigma: float, jitter: float) -> np.ndarray:
    size = len(x)
    high, low = size // 2 + size // 3, size // 2 - size // 3
    corners = np.array([[high, high], [high, low], [low, low]])  # as (column, row)
    moved = corners + rng.uniform(-jitter, jitter, (3, 2))
    back = np.linalg.solve(np.column_stack([moved, np.ones(3)]), corners)
    rows, columns = np.indices((size, size))
    sources = np.dstack([columns, rows, np.ones((size, size))]) @ back
    x = sampled(x, sources[..., 1], sources[..., 0], cv2.BORDER_REFLECT_101)
    right, down = (gain * blurred(noise, sigma, 3, cv2.BORDER_REFLECT) for noise in rng.uniform(-1, 1, (2, size, size)))
    return sampled(x, rows + down, columns + right, cv2.BORDER_REFLECT)


def pixelate(x: np.ndarray, rng: Generator, share: float) -> np.ndarray:
    small = Image.fromarray(as_bytes(x)).resize((int(len(x) * share), int(len(x) * share)), Image.Resampling.BOX)
    return np.asarray(small.resize(x.shape[:2], Image.Resampling.BOX)) / 255


def jpeg_compression(x: np.ndarray, rng: Generator, quality: int) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(as_bytes(x)).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file)) / 255
