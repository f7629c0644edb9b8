import gc
import os
import tempfile
import zlib

import pytest

# Tests never touch the user's own build cache, and workers of one run share theirs.
os.environ.setdefault("SRCAD_CACHE_DIR", tempfile.mkdtemp(prefix="srcad-tests-"))


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run about one test in N")


def is_chosen(name, stride):
    """By name, so that adding a test does not change which of the others are chosen."""
    return zlib.crc32(name.encode()) % stride == 0


@pytest.hookimpl(tryfirst=True)  # before `-m` looks at the marks
def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if is_chosen(item.nodeid, config.getoption("--one-in"))]
    for item in items:
        sampled = item.get_closest_marker("sampled")
        if sampled and not is_chosen(item.name, sampled.kwargs["one_in"]):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would scan every imported package again


# The IR is then verified between all passes.
os.environ["SRCAD_VERIFY"] = "1"


@pytest.fixture(params=["numpy", "c"])
def backend(request):
    return request.param
