"""Where the camera goes: from exhibit to exhibit, along straight lines that keep clear of everything.

A pose is x y z qx qy qz qw. Unrotated, the camera looks along +x with +z up.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

import cv2
import numpy as np
from numpy.random import Generator

from house.building import DEPTH, DOORS, ROOMS, WIDTH, Exhibit, build, room_at
from house.solids import bounds

CELL = 0.05  # metres a cell of the map of free floor
CLEARANCE = 0.24
TOURS = ((0, 1, 2, 5, 4, 3), (0, 3, 4, 1, 2, 5))  # orders of the rooms, which between them use every door


@dataclass(frozen=True)
class Gait:
    height: float  # of the eye, in metres
    speed: float  # metres a step, at full pace
    turn: float  # degrees a step, at most, outside a sudden turn
    pitch: float  # degrees below the horizon
    distance: float  # from an exhibit when looking at it, in sizes of the exhibit
    linger: int  # steps spent there, about
    sudden: float = 0.0  # the chance, a step, of a sudden turn when facing the wrong way
    jump: float = 0.0  # the chance, a step, of a small jump
    sway: float = 0.0  # degrees by which the head drifts
    floor_only: bool = False  # looks only at the large exhibits on the floor


AVATAR = Gait(height=1.12, speed=0.16, turn=4.4, pitch=13, distance=1.7, linger=10, sudden=0.07, jump=0.004)


@dataclass(frozen=True, eq=False)
class Roadmap:
    places: np.ndarray  # (N, 2)
    toward: np.ndarray  # (N, N) the next place on the shortest way from one to another


@cache
def roadmap(seed: int) -> Roadmap:
    free = np.ones((round(WIDTH / CELL), round(DEPTH / CELL)), np.uint8)
    for low, high in zip(*bounds(build(seed).solids), strict=True):
        if high[2] > 0.05 and low[2] < 2:  # neither a rug nor a lintel
            (x0, y0), (x1, y1) = np.floor(low[:2] / CELL).clip(0), np.ceil(high[:2] / CELL).clip(0)
            free[int(x0) : int(x1), int(y0) : int(y1)] = 0
    gap = (cv2.distanceTransform(free, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) - 1) * CELL

    def clear(points: np.ndarray) -> np.ndarray:
        cells = (points / CELL).astype(int)
        return gap[cells[..., 0], cells[..., 1]] >= CLEARANCE

    grid = np.mgrid[0.3:WIDTH:0.35, 0.3:DEPTH:0.35].reshape(2, -1).T
    grid += np.random.default_rng([seed, 2]).uniform(-0.1, 0.02, grid.shape)
    places = np.concatenate([[(door.x, door.y) for door in DOORS], grid[clear(grid)]])
    length = np.linalg.norm(places[:, None] - places, axis=-1)
    i, j = np.nonzero(length < 1.6)
    lines = places[i] + np.linspace(0, 1, 33)[:, None, None] * (places[j] - places[i])
    i, j = np.array([i, j])[:, clear(lines).all(0)]
    cost = np.full_like(length, np.inf)
    cost[i, j] = length[i, j] + 0.02 * (i != j)  # of two equal ways, the one with fewer bends
    toward = np.tile(np.arange(len(places)), (len(places), 1))
    for via in range(len(places)):  # Floyd-Warshall
        detour = cost[:, via, None] + cost[via]
        np.copyto(toward, toward[:, via, None].copy(), where=detour < cost)
        np.minimum(cost, detour, out=cost)
    reached = np.isfinite(cost[0])
    return Roadmap(places[reached], (np.cumsum(reached) - 1)[toward[reached][:, reached]])


def visits(seed: int, gait: Gait, rng: Generator) -> Iterator[tuple[int, Exhibit]]:
    """An endless series of places on the roadmap, each with the exhibit to look at. A lap enters every room."""
    places = roadmap(seed).places
    room_of_place = room_at(*places.T)
    exhibits = [e for e in build(seed).exhibits if not gait.floor_only or e.size >= 0.7]
    room_of_exhibit = room_at(*np.array([e.centre[:2] for e in exhibits]).T)
    unseen: list[list[int]] = [[] for _ in ROOMS]
    room = rng.integers(len(ROOMS))
    while True:
        tour = rng.choice(TOURS)[:: rng.choice((-1, 1))]
        lap = np.roll(tour, -1 - list(tour).index(room))
        for room in lap:
            here = np.flatnonzero(room_of_exhibit == room)
            for _ in range(min(len(here), int(rng.integers(3, 6)))):
                unseen[room] = unseen[room] or list(rng.permutation(here))
                exhibit = exhibits[unseen[room].pop()]
                # Far enough for an exhibit below the eye to be in the picture.
                least = (gait.height - exhibit.centre[2]) / math.tan(math.radians(gait.pitch + 17))
                wanted = max(exhibit.size * gait.distance, least) * rng.uniform(0.9, 1.25)
                miss = abs(np.linalg.norm(places - exhibit.centre[:2], axis=1) - wanted)
                miss += 9 * (room_of_place != room) + rng.uniform(0, 0.25, len(places))
                yield int(miss.argmin()), exhibit


def strides(seed: int, gait: Gait, rng: Generator) -> Iterator[tuple[float, float, float]]:
    """An endless series of steps, each as x, y and the yaw in degrees."""
    roads = roadmap(seed)
    places = roads.places.tolist()
    stops = visits(seed, gait, rng)
    place, exhibit = next(stops)
    x, y = places[place]

    def bearing(point: list[float] | np.ndarray) -> float:
        return math.degrees(math.atan2(point[1] - y, point[0] - x))

    yaw, spin, pace, goal = bearing(exhibit.centre), 0.0, 0.0, place
    while True:
        patience = gait.linger * rng.uniform(0.5, 1.5)
        cruise, aside = gait.speed * rng.uniform(0.6, 1.45), rng.normal(0, 5)
        while patience > 0:
            yield x, y, yaw
            arrived = place == goal and [x, y] == places[goal]
            near = math.dist((x, y), places[goal]) < 1.8
            aim = bearing(exhibit.centre) + aside if near else bearing(places[roads.toward[place, goal]])
            error = (aim - yaw + 180) % 360 - 180
            spin += 0.5 * (max(-gait.turn, min(gait.turn, 0.3 * error)) - spin)
            yaw += spin
            if abs(error) > 50 and rng.random() < gait.sudden:
                yaw += math.copysign(rng.uniform(10, 44), error)
            if arrived and abs(error) < 12:
                patience -= 1
                aside += math.copysign(13 / gait.linger, aside)  # the gaze slides on
            pace += 0.3 * (cruise * max(0.2, 1 - abs(error) / 110) * (0.6 if near else 1) - pace)
            left = pace
            while left >= (gap := math.dist((x, y), places[place])) and place != goal:
                (x, y), left, place = places[place], left - gap, roads.toward[place, goal]
            if left >= gap:
                (x, y), pace = places[place], 0.0
            else:
                x, y = x + (places[place][0] - x) * left / gap, y + (places[place][1] - y) * left / gap
        goal, exhibit = next(stops)


def wander(steps: int, seed: int, gait: Gait, walker: int = 0) -> np.ndarray:
    """(steps, 7) poses. A shorter walk is the start of a longer one."""
    route, jumps, head = np.random.default_rng([seed, 3, walker]).spawn(3)
    x, y, yaw = np.array(list(islice(strides(seed, gait, route), steps))).T
    arc = np.sin(np.linspace(0, np.pi, 9))
    lift = np.convolve(jumps.random(steps) < gait.jump, 0.16 * arc)[:steps].clip(0, 0.16)
    rates, phases = head.uniform(0.02, 0.12, (2, 3, 1)), head.uniform(0, 2 * np.pi, (2, 3, 1))
    drift = gait.sway * np.sin(rates * np.arange(steps) + phases).mean(1)  # (yaw and pitch, steps)
    return np.column_stack([x, y, gait.height + lift, orientations(yaw + drift[0], gait.pitch + drift[1] / 2)])


def orientations(yaws: np.ndarray, pitches: np.ndarray) -> np.ndarray:
    """(N, 4) quaternions of level cameras, from degrees to the left and degrees below the horizon."""
    half_yaw, half_pitch = np.radians([yaws, pitches]) / 2
    sy, cy, sp, cp = np.sin(half_yaw), np.cos(half_yaw), np.sin(half_pitch), np.cos(half_pitch)
    return np.stack([-sy * sp, cy * sp, sy * cp, cy * cp], axis=1)


def rotations(poses: np.ndarray) -> np.ndarray:
    """(N, 7) poses -> (N, 3, 3), whose columns are the directions forward, left and up."""
    vector, w = poses[:, None, 3:6], poses[:, None, 6:]
    twice = 2 * np.cross(vector, np.eye(3))
    return (np.eye(3) + w * twice + np.cross(vector, twice)).transpose(0, 2, 1)
