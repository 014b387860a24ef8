"""Pictures for people: a contact sheet, and the floor plan with the walk on it."""

import cv2
import numpy as np

from house.building import DEPTH, ROOMS, WIDTH, build
from house.skies import SKIES
from house.solids import Solid, bounds, reach, turn

PIXELS_A_METRE = 80
MARGIN = 0.3
PLAN_STEPS = 2048  # more of the walk would paint the floor over


def mosaic(images: np.ndarray, columns: int, gap: int = 2) -> np.ndarray:
    """(rows x columns, H, W, 3) -> one picture, with white between."""
    framed = np.pad(images, ((0, 0), (gap, gap), (gap, gap), (0, 0)), constant_values=255)
    return np.vstack([np.hstack(list(row)) for row in np.split(framed, len(images) // columns)])


def contact_sheet(poses: np.ndarray, seed: int, size: int = 160) -> np.ndarray:
    """Four rows of frames from along the walk, then its middle frame under each of the ten lightings."""
    from house import indoors

    lit_house = indoors.prepare(seed, list(SKIES))
    along = indoors.render(lit_house, poses[np.linspace(0, len(poses) - 1, 4 * len(SKIES)).astype(int)], size)[0]
    relit = indoors.render(lit_house, poses[[len(poses) // 2]], size, list(SKIES))[:, 0]
    return mosaic(np.concatenate([along, relit]), len(SKIES))


def footprints(solids: list[Solid]) -> np.ndarray:
    """(solids, 72, 2): the outlines from above, as the points where neighbouring tangents meet."""
    normals = np.array([turn(2, angle)[:, 0] for angle in range(0, 360, 5)])
    distances = reach(solids, normals)
    lines = np.stack([normals[:, :2], np.roll(normals[:, :2], 1, 0)], 1)
    return np.linalg.solve(lines, np.stack([distances, np.roll(distances, 1, 1)], -1)[..., None])[..., 0]


def floor_plan(poses: np.ndarray, seed: int) -> np.ndarray:
    """The house from above, cut at 1.4 m. Exhibits are ringed and the walk's start is a dot."""

    def at(points: np.ndarray) -> np.ndarray:
        flipped = points[..., :2] * (1, -1) + (MARGIN, DEPTH + MARGIN)
        return (flipped * PIXELS_A_METRE).round().astype(np.int32)

    house = build(seed)
    width, height = at(np.array([WIDTH + MARGIN, -MARGIN]))
    image = np.full((height, width, 3), 255, np.uint8)
    (lows, highs), outlines = bounds(house.solids), footprints(house.solids)
    for index in np.argsort(highs[:, 2], kind="stable"):
        solid = house.solids[index]
        indoors = 0 <= solid.centre[0] <= WIDTH and 0 <= solid.centre[1] <= DEPTH
        if indoors and lows[index, 2] < 1.4 and highs[index, 2] > 0.001:  # the floor stays white
            colour = [70] * 3 if solid.wall else [110 + 135 * part for part in solid.material.colour]
            cv2.fillConvexPoly(image, at(outlines[index]), colour)
    for exhibit in house.exhibits:
        radius = round(exhibit.size * PIXELS_A_METRE / 2)
        cv2.circle(image, at(exhibit.centre).tolist(), radius, (30, 90, 170), 1, cv2.LINE_AA)
    cv2.polylines(image, [at(poses[:PLAN_STEPS])], False, (205, 40, 40), 1, cv2.LINE_AA)
    cv2.circle(image, at(poses[0]).tolist(), 6, (205, 40, 40), -1, cv2.LINE_AA)
    for room in ROOMS:
        corner = at(np.array([room.x[0] + 0.8, room.y[1] - 1.0])).tolist()
        cv2.putText(image, room.name, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 0), 1, cv2.LINE_AA)
    return image
