"""Does once in the worker what libraries put off until first use, so that no run pays for it."""

import contextlib
import io
import sys
import warnings


def warm_up() -> None:
    for name, exercise in (("pandas", _pandas), ("matplotlib.pyplot", _pyplot), ("pytest", _pytest)):
        if name in sys.modules:
            with contextlib.suppress(Exception), warnings.catch_warnings():
                exercise()


def _pandas() -> None:
    pandas = sys.modules["pandas"]
    frame = pandas.read_csv(io.StringIO("a,b\n1,x\n2,y"))
    repr(frame.describe())
    frame.to_csv()


def _pyplot() -> None:
    pyplot = sys.modules["matplotlib.pyplot"]
    _, axes = pyplot.subplots()
    axes.hist([1, 2, 2], label="a")
    axes.legend()
    if "pandas" in sys.modules:
        sys.modules["pandas"].Series([1, 2]).plot(ax=axes)
    pyplot.close("all")


def _pytest() -> None:
    from .pytest_runner import OPTIONS

    sys.modules["pytest"].main([*OPTIONS, "--collect-only", "--ignore-glob=*"])
