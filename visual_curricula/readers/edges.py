"""Scene complexity (section 4.3.4): the share of a frame's pixels that Canny marks as edges."""

import cv2
import numpy as np

EDGE_SIZE = 224  # at the demo's 32 px, which half a frame falls in would be chance


def edge_map(frame: np.ndarray) -> np.ndarray:
    """(224, 224, 3) uint8 RGB -> (224, 224) bool."""
    assert frame.shape == (EDGE_SIZE, EDGE_SIZE, 3)
    return cv2.Canny(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), 100, 200, apertureSize=3) > 0


def edge_ratio(frame: np.ndarray) -> float:
    return np.count_nonzero(edge_map(frame)) / EDGE_SIZE**2
