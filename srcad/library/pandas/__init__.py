"""pandas, registered when one of its classes or functions is first met.

pandas itself computes every value and label. Beside a result that may need a derivative, the
program keeps the same entries as a plain array, and differentiates that.
"""

import importlib

from srcad.library.tools.interpreter import lifting, registry

_PARTS = ("arithmetic", "building", "grouping", "selecting", "statistics", "windows", "writing")


def _load_for(value: object) -> None:
    if _unloaded and lifting.package_of(value) == "pandas":
        while _unloaded:
            importlib.import_module(f".{_unloaded.pop()}", __name__)


_unloaded = list(_PARTS)
registry.LOADERS.append(_load_for)
