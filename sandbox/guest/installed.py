"""Tells what belongs to the interpreter or to an installed library, which no run can rewrite."""

import sys
from os.path import join
from typing import Any

# How the names of their files begin.
LIBRARY_FILES = (*{join(root, "") for root in (sys.prefix, sys.base_prefix)}, "<frozen")


def is_installed(module_name: Any) -> bool:
    """Whether the module of this name is built in, or lies among the libraries."""
    package = str(module_name).partition(".")[0]
    if package in sys.builtin_module_names:
        return True
    spec = getattr(sys.modules.get(package), "__spec__", None)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(place and place.startswith((*LIBRARY_FILES, "frozen")) for place in places)


def is_installed_class(cls: Any) -> bool:
    """Any class can name a library as its `__module__`, so the library must also have it."""
    module = sys.modules.get(str(cls.__module__))
    return is_installed(cls.__module__) and getattr(module, "__dict__", {}).get(cls.__name__) is cls
