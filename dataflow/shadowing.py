"""Says so plainly when a user's own module hides one of the two packages beside this one."""

from __future__ import annotations

import importlib.util
import os


def check_not_shadowed() -> None:
    for name, witness in (("tensor_map", "narrow_dtypes.py"), ("nodes", "registry.py")):
        spec = importlib.util.find_spec(name)
        folders = (spec.submodule_search_locations or ()) if spec else ()
        if spec and not any(os.path.exists(os.path.join(folder, witness)) for folder in folders):
            raise ImportError(
                f"dataflow needs its own {name!r} package, but {spec.origin or [*folders]} "
                f"shadows it: rename that module, or take its folder off sys.path"
            )


check_not_shadowed()
