"""Does once in the worker what libraries put off until first use, so that no run pays for it."""

import contextlib
import io
import sys
import types
import warnings

from .instrument import compile_tests
from .sealed import handles
from .sealed.codec import Codec
from .shared import identity
from .shared.rewriting import Rewriter

_SAMPLE_TESTS = """
import _strptime, difflib, encodings.ascii, encodings.latin_1, mimetypes, unittest
from unittest.mock import MagicMock, mock_open, patch
class Case(unittest.TestCase):
    def test(self):
        with patch("builtins.open", mock_open()):
            self.assertEqual([len(MagicMock())], [1])
unittest.TestLoader().loadTestsFromTestCase(Case).run(unittest.TestResult())
"""


def warm_up() -> None:
    """Exercise each library that the worker has loaded."""
    exercises = {
        "unittest.mock": _unittest,
        "pandas": _pandas,
        "matplotlib.pyplot": _pyplot,
        "pytest": _pytest,
    }
    for name, exercise in exercises.items():
        if name in sys.modules:
            with contextlib.suppress(Exception), warnings.catch_warnings():
                exercise()
    identity.warm_up()
    _sealed()


def _sealed() -> None:
    """Build what a sealed run needs first, and run the codec until the interpreter has tuned it."""
    for cls in (types.FunctionType, type):
        handles.handle_class(cls.__name__, handles.traits_of(cls))
    sender, receiver = Codec(parity=0), Codec(parity=1)
    for _ in range(20):
        changed = sender.aliases.changed(everything=True)
        receiver.decode(sender.encode([None, "call", ([1, 2.0], {"a": (3,)})], changed))
    compile_tests(_SAMPLE_TESTS)


def _unittest() -> None:
    """Also builds the syntax tree's node types, which Python makes on the first parse."""
    Rewriter().compile(_SAMPLE_TESTS, "warm_up")
    exec(_SAMPLE_TESTS, {"__name__": "warm_up"})


def _pandas() -> None:
    pandas = sys.modules["pandas"]
    frame = pandas.read_csv(io.StringIO("a,b\n1,x\n2,y"))
    repr(frame.describe())
    frame.to_csv()
    frame.groupby("b").sum()
    pandas.to_datetime(["2020-01-01"])
    pandas.testing.assert_frame_equal(frame, frame.copy())


def _pyplot() -> None:
    pyplot = sys.modules["matplotlib.pyplot"]
    _, axes = pyplot.subplots()
    axes.hist([1, 2, 2], label="a")
    axes.legend()
    axes.figure.tight_layout()  # loads the font
    if "pandas" in sys.modules:
        sys.modules["pandas"].Series([1, 2]).plot(ax=axes)
    pyplot.close("all")


def _pytest() -> None:
    from .pytest_runner import OPTIONS

    sys.modules["pytest"].main([*OPTIONS, "--collect-only", "--ignore-glob=*"])
