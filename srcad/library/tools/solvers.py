"""What a solver needs: its function's captured values, and a rule that skips its iterations."""

from srcad.backends.standalone import Standalone
from srcad.frontend.argnums import parameter_names
from srcad.frontend.solving import shortcut, solved
from srcad.frontend.staging import (
    called_again,
    captured_by,
    capturing,
    in_one_place,
    is_derived_in_line,
    is_short,
    keeps_records,
    program_of,
    rank_of_result,
    read_by,
    stage,
    stage_quietly,
    subroutine,
    with_known_length,
    writes_argument,
)
from srcad.frontend.switches import may_reject, switches
