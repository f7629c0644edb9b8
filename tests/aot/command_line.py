"""Runs the real command, and scripts in a Python that cannot import srcad."""

import os
import subprocess
import sys
import textwrap

WITHOUT_SRCAD = """
import sys, warnings
sys.modules.update(dict.fromkeys(["srcad", "srcad_codegen", "astor", "model"]))
warnings.simplefilter("error")
import numpy as np

def raises(kind, text, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind} with {text}")
"""


def srcad(folder, *arguments, status=0, **settings):
    if "PYTHONPATH" in settings and "PYTHONPATH" in os.environ:  # it may be how srcad is found
        settings["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
    done = subprocess.run(
        [sys.executable, "-m", "srcad", *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert status is None or done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def declare(*declarations):
    return [word for declaration in declarations for word in ("--arg", declaration)]


def stand_alone(folder, script, **settings):
    """There is no compiler on the path either."""
    done = subprocess.run(
        [sys.executable, "-B", "-c", WITHOUT_SRCAD + textwrap.dedent(script)],
        cwd=folder,
        env={**os.environ, "PATH": "", "CC": "", **settings},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
