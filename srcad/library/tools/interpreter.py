"""The interpreter's services, for intrinsics."""

from srcad.errors import UnsupportedError
from srcad.frontend.argnums import select
from srcad.frontend.foreign import (
    behaviours,
    borrowing,
    cached_answers,
    callbacks,
    custom_rules,
    effects,
    folding,
    raising,
    reach,
    seen_classes,
    showing,
    split_copies,
    untouched,
)
from srcad.frontend.model import (
    addresses,
    dynamic_lists,
    flow,
    lifting,
    outer_changes,
    payloads,
    promotion,
    registry,
    set_orders,
    specialising,
    structures,
    twins,
    unwinding,
)
from srcad.frontend.model.recipes import values_in
from srcad.frontend.model.registry import F
from srcad.frontend.model.reifying import recipe
from srcad.frontend.model.set_orders import History
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import Restart, fail, refuse, refuse_for_good, refuse_size, trace
from srcad.frontend.syntax.scopes import mentioned, scope_of
from srcad.frontend.transforms import (
    differentiate_forwards,
    enter,
    has_effects,
    linearize,
)
