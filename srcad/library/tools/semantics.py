"""What Python's and NumPy's own constructs mean, for intrinsics that build on them."""

from srcad.frontend.foreign import custom_rules
from srcad.frontend.numpy import (
    array_objects,
    arrays,
    fields,
    identity,
    indexing,
    lasting_views,
    overlaps,
    overrides,
    result_types,
    stand_in_views,
    ufuncs,
)
from srcad.frontend.python import (
    attributes,
    calls,
    classes,
    copies,
    exceptions,
    expressions,
    float_errors,
    generator_managers,
    instances,
    iteration,
    local_classes,
    modules,
    namespaces,
    operators,
    read_ahead,
    sameness,
    stepping,
    subscripts,
    user_calls,
)
