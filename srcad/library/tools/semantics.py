"""What Python's and NumPy's own constructs mean, for intrinsics that build on them."""

from srcad.frontend.numpy import arrays, indexing, ufuncs
from srcad.frontend.python import attributes, calls, instances, iteration, operators, subscripts
