"""srcad.distributed under a real mpiexec, on the loopback interface."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
MPIEXEC = Path(sys.executable).with_name("mpiexec")
LOOPBACK = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm"}

pytestmark = pytest.mark.skipif(not MPIEXEC.exists(), reason="needs the mpich package")


def mpiexec(ranks, *script):
    launch = [MPIEXEC, "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
    environment = os.environ | LOOPBACK
    path = [str(HERE.parent / "cuda"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment |= {"PYTHONPATH": os.pathsep.join(path), "MPIEXEC_TIMEOUT": "240"}
    command = [*launch, "-n", str(ranks), sys.executable, "-m", "mpi4py", *script]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.mark.parametrize("ranks", [2, 3])
def test_scenarios(ranks):
    assert f"{ranks} ranks finished" in mpiexec(ranks, HERE / "rank_scenarios.py")


def test_funneled_mpi_is_called_from_the_main_thread_only():
    output = mpiexec(2, "-rc", "thread_level=funneled", HERE / "funneled_ranks.py")
    assert output.count("finished") == 2


def test_the_example_matches_one_process():
    script = HERE.parent.parent / "examples" / "mpi_regression.py"
    outputs = [mpiexec(ranks, script, "--samples", "5000") for ranks in (1, 2)]
    alone, together = ([float(w) for w in out.split("weights:")[1].split()] for out in outputs)
    assert together == pytest.approx(alone, abs=1e-5)
    assert together == pytest.approx([1.5, -2.0, 0.5, 0.0, 1.0], abs=0.15)
