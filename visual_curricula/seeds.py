"""Random numbers that are the same in every process, and again after a resume."""

import numpy as np


def random_stream(seed: int, purpose: str, *where: int) -> np.random.Generator:
    """They depend on these arguments alone."""
    return np.random.default_rng([seed, *purpose.encode(), 0, *where, 1])
