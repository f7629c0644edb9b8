import os
import tempfile
import zlib

import pytest

# Tests never touch the user's own build cache, and workers of one run share theirs.
os.environ.setdefault("SRCAD_CACHE_DIR", tempfile.mkdtemp(prefix="srcad-tests-"))


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run about one test in N")


def pytest_collection_modifyitems(config, items):
    # By name, so that adding a test does not change which of the others are chosen.
    stride = config.getoption("--one-in")
    items[:] = [item for item in items if zlib.crc32(item.nodeid.encode()) % stride == 0]


# The IR is then verified between all passes.
os.environ["SRCAD_VERIFY"] = "1"


@pytest.fixture(params=["numpy", "c"])
def backend(request):
    return request.param
