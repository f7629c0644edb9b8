import pytest
import sampling
from field_programs import PROGRAMS


@pytest.mark.parametrize("backend", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_program(program, backend):
    sampling.check_values(program, "f8", "C", backend)
    sampling.check_derivatives(program, "f8", "C", backend, forward=False)
