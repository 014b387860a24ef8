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
    "1-noon": Sky(280, 50, (2.7, 2.5, 2), (1, 1.1, 1.3), (0.66, 0.62, 0.55)),
    "2-morning": Sky(-25, 22, (2.7, 2.2, 1.5), (0.79, 0.91, 1.1), (0.63, 0.58, 0.5)),
    "3-snow": Sky(310, 24, (2.3, 2.2, 2.1), (1.2, 1.4, 1.7), (0.69, 0.71, 0.73)),
    "4-overcast": Sky(90, 50, (0, 0, 0), (0.9, 0.96, 1), (0.35, 0.33, 0.3)),
    "5-golden": Sky(195, 17, (2.8, 1.9, 0.85), (0.95, 0.74, 0.47), (0.59, 0.43, 0.23)),
    "6-sunset": Sky(160, 14, (2.7, 1.4, 0.76), (0.87, 0.64, 0.67), (0.53, 0.36, 0.28)),
    "7-lamplight": Sky(90, 50, (0, 0, 0), (0.13, 0.16, 0.25), (0.8, 0.59, 0.35)),
    "8-dusk": Sky(125, 14, (1.1, 0.75, 0.86), (0.43, 0.42, 0.72), (0.24, 0.2, 0.24)),
    "9-moonlight": Sky(40, 35, (0.95, 1.1, 1.1), (0.28, 0.39, 0.57), (0.18, 0.21, 0.24)),
}
LIGHTINGS = tuple(name for name in SKIES if name != DEFAULT)
