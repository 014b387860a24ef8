"""The ten lightings. Colours are linear, and their size is the light's strength."""

from dataclasses import dataclass

from house.solids import Colour


@dataclass(frozen=True)
class Sky:
    azimuth: float  # of the sun, in degrees anticlockwise from east
    elevation: float
    sun: Colour
    daylight: Colour  # the sky's diffuse light, which comes in by the windows
    lamps: Colour


DEFAULT = "default"
# In order of the mean absolute difference of their frames from the default's.
SKIES = {
    DEFAULT: Sky(240, 27, (2.6, 2.25, 1.65), (0.9, 0.97, 1.08), (0.8, 0.72, 0.6)),
    "1-noon": Sky(280, 50, (2.8, 2.7, 2.5), (1.2, 1.3, 1.45), (0.55, 0.53, 0.5)),
    "2-morning": Sky(-25, 22, (2.8, 2.2, 1.4), (0.7, 0.86, 1.12), (0.5, 0.47, 0.42)),
    "3-snow": Sky(310, 24, (2.0, 2.2, 2.6), (1.5, 1.9, 2.6), (0.6, 0.7, 0.9)),
    "4-overcast": Sky(90, 50, (0, 0, 0), (0.9, 0.95, 1.02), (0.15, 0.15, 0.15)),
    "5-golden": Sky(195, 17, (3.0, 1.8, 0.6), (1.0, 0.64, 0.28), (0.46, 0.29, 0.12)),
    "6-sunset": Sky(160, 14, (2.8, 0.9, 0.35), (0.85, 0.42, 0.42), (0.35, 0.18, 0.13)),
    "7-lamplight": Sky(90, 50, (0, 0, 0), (0.02, 0.025, 0.06), (0.8, 0.48, 0.2)),
    "8-dusk": Sky(125, 14, (0.5, 0.25, 0.45), (0.27, 0.25, 0.6), (0.1, 0.08, 0.12)),
    "9-moonlight": Sky(40, 35, (0.35, 0.5, 0.8), (0.09, 0.16, 0.3), (0.04, 0.06, 0.1)),
}
LIGHTINGS = tuple(name for name in SKIES if name != DEFAULT)
