"""What users call, for the library code that implements it or calls it in turn."""

from srcad import api, markers
from srcad.api import grad
from srcad.calling.dispatch import ENTRY_POINTS
from srcad.calling.transformed import Transformed
