"""The house: six rooms, their doors and windows, and where everything stands. x is east and y north."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from numpy.random import Generator

from house import furniture as f
from house.categories import CATEGORIES, SIDES, chair, instance, standing
from house.solids import Material, Solid, block, ellipsoid, hsv, moved, turn

WIDTH, DEPTH, HEIGHT = 12.6, 9.0, 2.6
SKIN = 0.06  # each room builds its own half of a wall, in its own paint
FACING = {"south": 0, "east": 90, "north": 180, "west": 270}  # the yaw of a piece with its back to that wall


@dataclass(frozen=True)
class Room:
    name: str
    x: tuple[float, float]
    y: tuple[float, float]
    floor: Material
    paint: Material
    feature: tuple[str, Material]  # one wall differs from the others

    def on_wall(self, side: str, along: float, out: float = 0) -> tuple[float, float]:
        """The point at x or y = `along`, `out` metres from the face of a wall."""
        out += SKIN
        return {
            "south": (along, self.y[0] + out),
            "north": (along, self.y[1] - out),
            "west": (self.x[0] + out, along),
            "east": (self.x[1] - out, along),
        }[side]


@dataclass(frozen=True)
class Opening:
    x: float
    y: float
    width: float
    sill: float = 0.0  # above 0 for a window
    head: float = 2.1


@dataclass(frozen=True, eq=False)
class Exhibit:
    """A training instance of a labelled category, standing in the house."""

    category: str
    index: int
    centre: np.ndarray
    size: float


@dataclass(frozen=True, eq=False)
class House:
    solids: list[Solid] = field(default_factory=list)
    exhibits: list[Exhibit] = field(default_factory=list)


BOARDS = Material((0.82, 0.64, 0.43), (0.33, 0.2, 0.1), "planks", 1.5, 0.25)
DARK_BOARDS = Material((0.62, 0.42, 0.27), (0.16, 0.09, 0.05), "planks", 1.3, 0.3)
CHEQUER = Material((0.9, 0.88, 0.82), (0.3, 0.33, 0.36), "checks", 2.4, 0.3)
BRICK = Material((0.6, 0.29, 0.2), (0.88, 0.84, 0.78), "bricks", 1.0, 0)
SPRIGS = Material((0.24, 0.4, 0.38), (0.85, 0.82, 0.66), "sprigs", 1.2, 0)
STRIPES = Material((0.92, 0.89, 0.86), (0.5, 0.56, 0.68), "bars", 0.9, 0)
PANELS = Material((0.78, 0.62, 0.44), (0.3, 0.2, 0.12), "planks", 1.6, 0.1)
SPOTS = Material((0.97, 0.93, 0.8), (0.9, 0.6, 0.35), "dots", 1.1, 0)
TILES = Material((0.9, 0.9, 0.86), (0.45, 0.45, 0.43), "tiles", 1.0, 0.4)
ROOMS = LIVING, DINING, KITCHEN, BEDROOM, STUDY, PLAYROOM = (
    Room("living room", (0, 5.2), (0, 4.8), BOARDS, Material((0.9, 0.87, 0.8)), ("north", BRICK)),
    Room("dining room", (5.2, 9), (0, 4.8), DARK_BOARDS, Material((0.82, 0.86, 0.78)), ("north", SPRIGS)),
    Room("kitchen", (9, WIDTH), (0, 4.8), CHEQUER, Material((0.95, 0.9, 0.74)), ("south", TILES)),
    Room("bedroom", (0, 4.4), (4.8, DEPTH), DARK_BOARDS, Material((0.8, 0.83, 0.89)), ("north", STRIPES)),
    Room("study", (4.4, 8.2), (4.8, DEPTH), BOARDS, Material((0.88, 0.78, 0.68)), ("south", PANELS)),
    Room("playroom", (8.2, WIDTH), (4.8, DEPTH), BOARDS, Material((0.72, 0.87, 0.88)), ("south", SPOTS)),
)
DOORS = (
    *(Opening(5.2, 2.4, 1.6), Opening(9, 2.4, 1.3), Opening(3.6, 4.8, 1.1), Opening(7.3, 4.8, 1.1)),
    *(Opening(9.9, 4.8, 1.1), Opening(4.4, 6.1, 1.1), Opening(8.2, 6.1, 1.1)),
)
# Each room's first window is its source of diffuse daylight.
WINDOWS = tuple(
    (room, side, Opening(*room.on_wall(side, along, -SKIN), width, 0.85, 2.15))
    for room, side, along, width in (
        *((LIVING, "south", 2.6, 2.2), (LIVING, "west", 3.6, 1.0), (DINING, "south", 7.1, 1.9)),
        *((KITCHEN, "south", 10.6, 1.5), (BEDROOM, "west", 6.5, 1.6), (STUDY, "north", 6.3, 1.6)),
        *((PLAYROOM, "east", 6.9, 1.7), (PLAYROOM, "north", 10.4, 1.4)),
    )
)


def room_at(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The index in ROOMS of the room that holds each point; -1 outside."""
    inside = [(r.x[0] <= x) & (x < r.x[1]) & (r.y[0] <= y) & (y < r.y[1]) for r in ROOMS]
    return np.select(inside, range(len(ROOMS)), -1)


def surround(hole: Opening) -> list[Solid]:
    """The frame of a door or window, as a piece with its back to the wall."""
    half, depth = hole.width / 2, (-SKIN, 0.02)
    rise = (hole.sill, hole.head - 0.01)
    parts = [block((s * (half - 0.01), s * (half + 0.07)), depth, rise, f.WHITE) for s in SIDES]
    parts.append(block(f.across(hole.width + 0.14), depth, (hole.head - 0.01, hole.head + 0.07), f.WHITE))
    if hole.sill:
        ledge = (hole.sill - 0.04, hole.sill + 0.01)
        parts.append(block(f.across(hole.width + 0.2), (-SKIN, 0.06), ledge, f.WHITE))
        for x in np.linspace(-half, half, round(hole.width / 0.55) + 1)[1:-1]:
            parts.append(block((x - 0.022, x + 0.022), (-SKIN, -0.02), rise, f.WHITE))
        parts.append(block((-half, half), (-SKIN, -0.025), (1.66, 1.7), f.WHITE))
    return parts


def wall(room: Room, side: str) -> Iterator[Solid]:
    axis = 0 if side in ("south", "north") else 1
    start, end = (room.x, room.y)[axis]
    paint = replace(room.feature[1] if side == room.feature[0] else room.paint, gloss=0)

    def piece(low: float, high: float, z: tuple[float, float], paint: Material, out: float = 0) -> Solid:
        (x0, y0), (x1, y1) = room.on_wall(side, low, -SKIN), room.on_wall(side, high, out)
        return replace(block((x0, x1), (y0, y1), z, paint), wall=not out)

    line = room.on_wall(side, 0, -SKIN)[1 - axis]
    openings = (*DOORS, *(window for _, _, window in WINDOWS))
    holes = {(o.x, o.y)[axis]: o for o in openings if abs((o.y, o.x)[axis] - line) < 1e-6}
    spans, cuts = [], [start]
    for along in sorted(along for along in holes if start < along < end):
        hole = holes[along]
        cuts += [along - hole.width / 2, along + hole.width / 2]
        yield piece(cuts[-2], cuts[-1], (hole.head, HEIGHT), paint)
        yield from moved(surround(hole), (*room.on_wall(side, along), 0), FACING[side])
        spans += [(cuts[-2], cuts[-1], hole.sill)] if hole.sill else []
    spans += [(low, high, HEIGHT) for low, high in zip(cuts[::2], [*cuts[1::2], end], strict=True)]
    for low, high, top in spans:
        yield piece(low, high, (0, top), paint)
        yield piece(low, high, (0, 0.11), f.WHITE, 0.015)


def shell(rng: Generator) -> Iterator[Solid]:
    """Floors, walls, the roof and the garden."""
    yield replace(block((0, WIDTH), (0, DEPTH), (HEIGHT, HEIGHT + 0.1), f.WHITE), wall=True)
    for room in ROOMS:
        yield replace(block(room.x, room.y, (-0.1, 0), room.floor), wall=True)
        yield ellipsoid((sum(room.x) / 2, sum(room.y) / 2, HEIGHT), (0.25, 0.25, 0.1), f.SHADE)
        for side in FACING:
            yield from wall(room, side)
    lawn = Material((0.45, 0.62, 0.27), (0.25, 0.42, 0.16), "clouds", 3, 0)
    fence = Material((0.85, 0.8, 0.72), (0.35, 0.3, 0.25), "planks", 2, 0)
    x, y = (-6, WIDTH + 6), (-6, DEPTH + 6)
    yield block(x, y, (-0.3, -0.1), lawn)
    for end in (0, 1):
        yield block(x, (y[end], y[end] + 0.05), (-0.1, 1.3), fence)
        yield block((x[end], x[end] + 0.05), y, (-0.1, 1.3), fence)
    for angle in range(0, 360, 20):
        outward = turn(2, angle + rng.uniform(-6, 6))[:, 0]
        spot = outward / abs(outward).max() * (WIDTH / 2 + 6.8, DEPTH / 2 + 6.8, 0)
        yield from moved(f.tree(rng), spot + (WIDTH / 2, DEPTH / 2, 0), scale=rng.uniform(0.9, 1.3))


class Furnisher:
    """Puts things in a house, and gives the places for exhibits to each category in turn."""

    def __init__(self, house: House, rng: Generator, seed: int) -> None:
        self.house, self.rng, self.seed = house, rng, seed
        self.categories = ((CATEGORIES[i], n) for n in itertools.count() for i in rng.permutation(len(CATEGORIES)))

    def put(self, piece: list[Solid], x: float, y: float, yaw: float = 0, z: float = 0) -> None:
        self.house.solids.extend(moved(piece, (x, y, z), yaw))

    def against_wall(self, piece: list[Solid], room: Room, side: str, along: float, z: float = 0) -> None:
        self.put(piece, *room.on_wall(side, along), FACING[side], z)

    def hang(self, room: Room, side: str, *alongs: float, width: float = 0.6, z: float = 1.6) -> None:
        for along in alongs:
            self.against_wall(f.picture(self.rng, width, self.rng.uniform(0.5, 0.7)), room, side, along, z)

    def exhibit(self, size: float, z: float, *spots: tuple[float, float]) -> None:
        for x, y in spots:
            category, index = next(self.categories)
            parts = instance(category, index, self.seed)
            self.house.solids.extend(moved(parts, (x, y, z), self.rng.uniform(0, 360), size))
            self.house.exhibits.append(Exhibit(category, index, np.array([x, y, z + size * 0.4]), size))

    def sideboard(self, room: Room, side: str, along: float, count: int, paint: Material) -> None:
        """A low cabinet with `count` exhibits on it."""
        self.against_wall(f.cabinet((count * 0.58, 0.48, 0.7), count, 2, paint), room, side, along)
        offsets = (np.arange(count) - (count - 1) / 2) * 0.58
        self.exhibit(0.5, 0.7, *(room.on_wall(side, along + offset, 0.27) for offset in offsets))

    def seat(self, x: float, y: float, yaw: float) -> None:
        parts = standing(chair(np.random.default_rng(self.seed), f.OAK, f.WALNUT))
        self.put(moved(parts, (0, 0, 0), scale=0.9), x, y, yaw)


def furnish_south(furnisher: Furnisher, rng: Generator) -> None:
    cover = f.cloth(hsv(rng.uniform(0.5, 0.62), 0.45, 0.6))
    furnisher.against_wall(f.sofa(rng, 3, cover), LIVING, "west", 1.75)
    furnisher.hang(LIVING, "west", 1.3, 2.2, width=0.75)
    furnisher.put(f.rug(2.3, 2.5, Material((0.88, 0.82, 0.7), (0.55, 0.17, 0.14), "kilim", 1.1)), 2.1, 2.0)
    furnisher.put(f.table(0.65, 1.25, 0.42, f.WALNUT), 2.1, 1.9)
    furnisher.exhibit(0.48, 0.42, (2.1, 1.58), (2.1, 2.22))
    furnisher.put(f.sofa(rng, 1, f.cloth((0.85, 0.62, 0.22))), 4.65, 0.4, 35)
    furnisher.put(f.floor_lamp(), 0.35, 0.35)
    furnisher.against_wall(f.cabinet((1.5, 0.42, 0.5), 3, 1, f.OAK), LIVING, "north", 2.05)
    furnisher.against_wall(f.screen(1.1), LIVING, "north", 2.05, 0.5)
    furnisher.against_wall(f.bookcase(rng, 0.95, 5, f.WHITE), LIVING, "north", 0.65)
    furnisher.sideboard(LIVING, "east", 4.05, 2, f.WALNUT)
    furnisher.hang(LIVING, "east", 4.05, 0.9, z=1.7)
    furnisher.put(f.houseplant(rng, 0.95), 1.45, 0.65)
    furnisher.exhibit(0.75, 0, (2.4, 0.6), (3.3, 0.6), (0.55, 3.5))
    furnisher.exhibit(0.5, 0.47, (0.62, 1.75), (4.35, 0.85))

    furnisher.put(f.rug(1.9, 2.2, Material((0.8, 0.8, 0.76), (0.2, 0.26, 0.4), "diamonds", 0.9)), 7.1, 1.75)
    furnisher.put(f.table(0.9, 1.5, 0.72, f.OAK), 7.1, 1.7)
    for y, side in itertools.product((1.35, 2.05), SIDES):
        furnisher.seat(7.1 + side * 0.5, y, 90 + side * 90)
    furnisher.exhibit(0.46, 0.72, (7.1, 1.3), (7.1, 2.15))
    furnisher.sideboard(DINING, "north", 6.0, 2, f.WHITE)
    furnisher.sideboard(DINING, "east", 4.0, 2, f.OAK)
    furnisher.hang(DINING, "east", 4.0, 0.9, width=0.8, z=1.7)
    furnisher.hang(DINING, "west", 3.9, 0.9)
    furnisher.exhibit(0.7, 0, (5.7, 0.55), (8.5, 0.55), (5.65, 3.7))

    doors = Material(hsv(rng.uniform(0.3, 0.6), 0.3, 0.6), gloss=0.3)
    furnisher.against_wall(f.counter(1.7, doors), KITCHEN, "east", 0.92)
    furnisher.against_wall(f.stove(), KITCHEN, "east", 2.09)
    furnisher.against_wall(f.counter(1.5, doors), KITCHEN, "east", 3.16)
    furnisher.against_wall(f.cabinet((0.75, 0.68, 1.85), 1, 2, f.STEEL), KITCHEN, "east", 4.32)
    furnisher.exhibit(0.42, 0.88, (12.18, 0.6), (12.18, 1.3), (12.18, 2.8), (12.18, 3.5))
    furnisher.put(f.table(1.2, 0.7, 0.72, f.WHITE), 10.4, 0.65)
    furnisher.exhibit(0.48, 0.72, (10.1, 0.65), (10.72, 0.65))
    furnisher.seat(9.55, 0.65, 0)
    furnisher.against_wall(f.bookcase(rng, 0.8, 2, f.OAK), KITCHEN, "north", 11.05)
    furnisher.exhibit(0.42, 0.82, (11.05, 4.52))
    furnisher.hang(KITCHEN, "west", 3.9, 1.0, z=1.7)
    furnisher.put(f.table(0.7, 1.2, 0.72, f.OAK), 10.6, 2.6)
    furnisher.exhibit(0.48, 0.72, (10.6, 2.3), (10.6, 2.9))


def furnish_north(furnisher: Furnisher, rng: Generator) -> None:
    furnisher.against_wall(f.bed(rng, 1.5), BEDROOM, "north", 1.9)
    furnisher.hang(BEDROOM, "north", 1.5, 2.3, z=1.65)
    for x in (0.75, 3.05):
        furnisher.against_wall(f.cabinet((0.5, 0.42, 0.52), 1, 2, f.OAK), BEDROOM, "north", x)
        furnisher.put(f.table_lamp(rng), x, 8.72, z=0.52)
    furnisher.exhibit(0.58, 0.54, (1.52, 7.3), (2.3, 7.45))
    furnisher.against_wall(f.cabinet((1.3, 0.55, 2.05), 3, 1, f.WHITE), BEDROOM, "east", 8.2)
    furnisher.sideboard(BEDROOM, "south", 1.85, 3, f.WALNUT)
    furnisher.hang(BEDROOM, "south", 1.85, width=1.0, z=1.7)
    furnisher.put(f.rug(2.2, 1.0, Material((0.85, 0.83, 0.8), (0.35, 0.35, 0.42), "zigzag", 0.9)), 2.0, 6.2)
    furnisher.exhibit(0.7, 0, (0.52, 5.35), (0.55, 7.7), (3.95, 7.1))

    furnisher.put(f.table(1.7, 0.7, 0.72, f.WALNUT), 6.3, 8.42)
    furnisher.put(f.screen(0.55), 6.3, 8.7, 180, 0.72)
    furnisher.exhibit(0.44, 0.72, (5.72, 8.38), (6.88, 8.38))
    furnisher.seat(6.3, 7.95, 90)
    for y in (7.35, 8.4):
        furnisher.against_wall(f.bookcase(rng, 1.0, 5, f.WALNUT), STUDY, "west", y)
    furnisher.against_wall(f.bookcase(rng, 1.3, 2, f.WHITE), STUDY, "east", 7.5)
    furnisher.exhibit(0.42, 0.82, (7.92, 7.2), (7.92, 7.8))
    furnisher.hang(STUDY, "east", 7.2, 7.95, z=1.7)
    furnisher.put(f.houseplant(rng, 0.8), 7.65, 8.5)
    furnisher.sideboard(STUDY, "south", 5.65, 3, f.WHITE)
    furnisher.put(f.rug(2.0, 1.5, Material((0.8, 0.72, 0.55), (0.16, 0.27, 0.3), "rings", 1.0)), 6.3, 6.8)
    furnisher.put(f.table(0.6, 0.6, 0.5, f.OAK), 6.2, 6.6)
    furnisher.exhibit(0.55, 0.5, (6.2, 6.6))

    furnisher.put(f.rug(2.4, 2.0, Material((0.95, 0.9, 0.75), (0.2, 0.45, 0.6), "triangles", 1.3)), 10.5, 7.0)
    furnisher.sideboard(PLAYROOM, "south", 11.55, 3, Material((0.85, 0.35, 0.3)))
    furnisher.sideboard(PLAYROOM, "west", 7.55, 2, Material((0.95, 0.8, 0.35)))
    furnisher.hang(PLAYROOM, "west", 7.2, 7.95, z=1.7)
    furnisher.against_wall(f.bookcase(rng, 0.9, 4, f.WHITE), PLAYROOM, "north", 8.85)
    furnisher.put(f.table(0.7, 0.7, 0.45, f.OAK), 10.55, 6.9)
    furnisher.exhibit(0.55, 0.45, (10.55, 6.9))
    furnisher.exhibit(0.75, 0, (9.9, 8.4), (10.9, 8.4), (12.0, 8.4), (12.0, 7.35), (12.0, 6.3))
    furnisher.put(f.toy_blocks(rng, 6), 11.4, 8.3)
    furnisher.put(f.toy_blocks(rng, 4), 10.55, 6.9)


@cache
def build(seed: int) -> House:
    """The seed sets the exhibits, fabrics, books, pictures and trees. The floor plan is always the same."""
    rng = np.random.default_rng([seed, 0])
    house = House(list(shell(rng)))
    furnisher = Furnisher(house, rng, seed)
    for room, side, window in WINDOWS:
        along = window.x if side in ("south", "north") else window.y
        fabric = f.cloth(hsv(rng.random(), 0.35, 0.8))
        furnisher.against_wall(f.curtains(window.width, fabric) + f.radiator(window.width - 0.3), room, side, along)
    furnish_south(furnisher, rng)
    furnish_north(furnisher, rng)
    return house
