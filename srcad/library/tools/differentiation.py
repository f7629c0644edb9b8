"""What the transformations are made of."""

from srcad.ad.abridged import DEGREE_CHANGES
from srcad.ad.directions import Program, dense_jacobian
from srcad.ad.spectra import first_degeneracy, require_some_tangent
from srcad.analysis.dropped_zeros import scaled_operand
from srcad.calling.pullbacks import Pullback
from srcad.frontend.batches import frozen_axes, over_members
from srcad.frontend.special_points import Use
from srcad.frontend.transforms import cotangent_from_caller, marks_of, traced_call
from srcad.sparsity.jacobians import sparse_jacobian
