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
    "1-noon": Sky(275, 55, (2.4, 2.3, 2.1), (0.95, 1.05, 1.2), (0.7, 0.66, 0.6)),
    "2-morning": Sky(-25, 22, (2.3, 1.9, 1.3), (0.85, 0.95, 1.15), (0.55, 0.5, 0.42)),
    "3-overcast": Sky(90, 50, (0, 0, 0), (0.95, 1.0, 1.08), (0.22, 0.22, 0.22)),
    "4-golden": Sky(195, 17, (3.0, 1.8, 0.6), (1.1, 0.78, 0.42), (0.55, 0.38, 0.2)),
    "5-snow": Sky(300, 24, (2.0, 2.2, 2.6), (1.5, 1.9, 2.6), (0.6, 0.7, 0.9)),
    "6-sunset": Sky(160, 14, (2.8, 0.9, 0.35), (0.85, 0.42, 0.42), (0.35, 0.18, 0.13)),
    "7-lamplight": Sky(90, 50, (0, 0, 0), (0.02, 0.025, 0.06), (0.9, 0.56, 0.25)),
    "8-dusk": Sky(125, 14, (0.5, 0.25, 0.45), (0.27, 0.25, 0.6), (0.1, 0.08, 0.12)),
    "9-moonlight": Sky(40, 35, (0.35, 0.5, 0.8), (0.07, 0.13, 0.26), (0.02, 0.03, 0.05)),
}
LIGHTINGS = tuple(name for name in SKIES if name != DEFAULT)
