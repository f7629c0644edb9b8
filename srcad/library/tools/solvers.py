"""What a solver needs: its function's captured values, and a rule that skips its iterations."""

from srcad.backends.standalone import Standalone
from srcad.frontend.solving import shortcut, solved
from srcad.frontend.staging import (
    captured_by,
    capturing,
    is_short,
    keeps_records,
    program_of,
    stage,
    stage_quietly,
    subroutine,
    with_known_length,
    writes_argument,
)
from srcad.frontend.switches import may_reject, switches
from srcad.frontend.transforms import parameter_names
