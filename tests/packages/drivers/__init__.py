"""For each package, a function that uses its main computation, and a point to differentiate at."""

from drivers import earth, engineering, numerics, physics, statistics  # noqa: F401
from drivers.common import DRIVERS  # noqa: F401
