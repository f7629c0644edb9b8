"""The interpreter's values, for intrinsics that take them apart."""

from srcad.frontend.model.payloads import FOLLOWED_BASES
from srcad.frontend.model.values import (
    UNBOUND,
    Bound,
    Closure,
    DynamicList,
    Host,
    Intrinsic,
    Items,
    Iterator,
    Local,
    Method,
    Range,
    Ref,
    View,
    Wrapper,
    is_array,
    is_dict,
    is_instance,
    is_integer,
    is_list,
    is_numeric,
    is_object,
    is_static,
    plain,
    same_tuple,
)
