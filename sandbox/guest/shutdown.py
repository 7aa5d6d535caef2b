"""Ends a forked program as the interpreter would, so that all that it wrote comes out.

The interpreter's own exit would take apart every preloaded module, which takes longer than most
cases do. This looks only at the objects made since `gc.freeze()`.
"""

import atexit
import contextlib
import gc
import io
import sys
import threading
from typing import Any

_BUFFERS = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def finish_threads_and_handlers() -> None:
    """Wait for threads and executors, then run the `atexit` handlers."""
    threading._shutdown()  # pyright: ignore[reportAttributeAccessIssue]
    atexit._run_exitfuncs()


def flush_output() -> None:
    """Write out what any stream still holds, wherever the program keeps it."""
    standard = [getattr(sys, name, None) for name in ("stdout", "stderr", "__stdout__")]
    _call_all(standard, "flush")
    alive = _objects_with_finalizers()
    streams = [item for item in alive if isinstance(item, io.IOBase)]
    # From the outside in: a writer class feeds a wrapper such as GzipFile, which feeds a buffer.
    _call_all([item for item in alive if not isinstance(item, io.IOBase)], "__del__")
    _call_all([item for item in streams if type(item).__module__ != "_io"], "__del__")
    # Buffers are not closed, because several may share one descriptor.
    _call_all([*standard, *(item for item in streams if isinstance(item, _BUFFERS))], "flush")


def _objects_with_finalizers() -> list[Any]:
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__")}
    return [item for item in objects if type(item) in kinds and not gc.is_finalized(item)]


def _call_all(objects: list[Any], method: str) -> None:
    for item in objects:
        # A stream may be closed or detached. The interpreter ignores a finalizer's errors too.
        with contextlib.suppress(Exception):
            getattr(item, method)()
