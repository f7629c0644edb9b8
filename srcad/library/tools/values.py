"""The interpreter's values, for intrinsics that take them apart."""

from srcad.frontend.model.values import (
    UNBOUND,
    Bound,
    DynamicList,
    Host,
    Intrinsic,
    Items,
    Iterator,
    Method,
    Range,
    Ref,
    is_array,
    is_dict,
    is_instance,
    is_list,
    is_numeric,
    is_object,
    is_static,
    plain,
    same_tuple,
)
