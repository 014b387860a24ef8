"""What lies behind a labelled object: some corner of the house, which says nothing of the object's category."""

import cv2
import numpy as np
from numpy.random import Generator

from house.route import orientations, roadmap

MOST_VIEWS = 256
LARGEST = 256  # pixels a side. Behind a larger picture they are out of focus, as a photo's background often is


def views_of_the_house(count: int, size: int, seed: int) -> np.ndarray:
    """Views in random directions from random places, to cut backdrops from for `count` pictures of that size."""
    from house import indoors

    rng, count = np.random.default_rng([seed, 7]), min(count, MOST_VIEWS)
    heights, yaws, pitches = rng.uniform((0.5, 0, 0), (1.4, 360, 35), (count, 3)).T
    poses = np.column_stack([rng.choice(roadmap(seed).places, count), heights, orientations(yaws, pitches)])
    return indoors.render(indoors.prepare(seed, [indoors.DEFAULT]), poses, min(2 * size, LARGEST))[0]


def backdrop(views: np.ndarray, rng: Generator, size: int) -> np.ndarray:
    """(size, size, 3) from 0 to 1: a part of one of the views, perhaps mirrored, under a light of its own."""
    view = views[rng.integers(len(views))][:, :: rng.choice((-1, 1))]
    side = max(round(len(view) * rng.uniform(0.15, 0.5)), 2)
    top, left = rng.integers(len(view) - side + 1, size=2)
    part = cv2.resize(view[top : top + side, left : left + side], (size, size), interpolation=cv2.INTER_CUBIC)
    return (part * (rng.uniform(0.7, 1.7) * rng.uniform(0.9, 1.1, 3) / 255)).clip(max=1)
