import os
import tempfile

import pytest

# Tests never touch the user's own build cache, and workers of one run share theirs.
os.environ.setdefault("SRCAD_CACHE_DIR", tempfile.mkdtemp(prefix="srcad-tests-"))


@pytest.fixture(params=["numpy", "c"])
def backend(request):
    return request.param
