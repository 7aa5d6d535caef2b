"""Says whose a piece of code, a frame or a value is: the answer's, the tests' or the harness's."""

import weakref
from collections.abc import Callable
from functools import partial, partialmethod
from os import environ
from os.path import dirname, join
from sys import _getframe
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Literal
from unittest import mock

from ..installed import LIBRARY_FILES, is_installed, is_installed_class
from ..loading import codes_in

Owner = Literal["answer", "tests", "harness"]
HARNESS_PACKAGE = __name__.rsplit(".", 2)[0]
_HARNESS_FILES = join(dirname(dirname(__file__)), "")


class Origins:
    """Libraries and a project's own code have no owner: they act for whoever called them."""

    def __init__(self, is_answers_line: Callable[[str, int], bool]) -> None:
        """`is_answers_line` takes a file's name and the number of a line in it."""
        self._is_answers_line = is_answers_line
        self.tests: dict[str, str] = {}  # the text of each file of tests
        # Any other module in the folders that a run can write to counts as the answer's.
        self.given_files: set[str] = set()
        self._writable = (join(environ["HOME"], ""), "/dev/shm/")
        self._evaluated: dict[int, CodeType] = {}  # what the answer gave to `exec` or `eval`
        self._answers_mocks: weakref.WeakSet[type] = weakref.WeakSet()

    def watch_mocks(self) -> None:
        """Note who makes each mock from here on. A mock is the only instance of a new class."""

        def note(cls: type) -> None:
            if self.acts_for_answer(_getframe(1)):
                self._answers_mocks.add(cls)

        mock.Base.__init_subclass__ = classmethod(note)  # pyright: ignore

    def adopt(self, code: CodeType) -> None:
        """Count this code as the answer's, whichever file it claims to be from."""
        self._evaluated.update((id(inner), inner) for inner in codes_in(code))

    def owner_of_code(self, code: CodeType, line: int | None = None) -> Owner | None:
        """In a project's module, the `line` decides. It defaults to the code's first."""
        file = code.co_filename
        if self._evaluated and id(code) in self._evaluated:
            return "answer"
        if file.startswith(_HARNESS_FILES):
            return "harness"
        if file.startswith(LIBRARY_FILES):
            return None
        if file in self.tests:
            return "tests"
        is_planted = file.startswith(self._writable) and file not in self.given_files
        if is_planted or self._is_answers_line(file, line or code.co_firstlineno):
            return "answer"
        return None

    def owner_of_frame(self, frame: FrameType | None) -> Owner | None:
        """The owner of the nearest frame that has one, from this one outwards."""
        while frame is not None:
            if owner := self.owner_of_code(frame.f_code, frame.f_lineno):
                return owner
            frame = frame.f_back
        return None

    def acts_for_answer(self, frame: FrameType | None) -> bool:
        """A thread that runs only library code counts too, since the answer can start one."""
        return self.owner_of_frame(frame) in ("answer", None)

    def runs_answer(self, frame: FrameType | None) -> bool:
        """Whether this very frame runs the answer's own code."""
        return frame is not None and self.owner_of_code(frame.f_code, frame.f_lineno) == "answer"

    def is_answers(self, value: Any) -> bool:
        """Whether the answer wrote this function or callable object, or made this mock."""
        kind = type(value)
        if kind is FunctionType:
            return self.owner_of_code(value.__code__) == "answer"
        if kind in (MethodType, staticmethod, classmethod):
            return self.is_answers(value.__func__)
        if kind in (partial, partialmethod):
            return self.is_answers(value.func)
        if issubclass(kind, mock.NonCallableMock):
            return self.is_answers_mock(value)
        call = getattr(kind, "__call__", None)  # noqa: B004
        return type(call) is FunctionType and self.is_answers(call)

    def is_answers_mock(self, value: Any) -> bool:
        """What the answer gets from a mock of the tests' is still the tests'."""
        if type(value) not in self._answers_mocks:
            return False
        parent = vars(value).get("_mock_new_parent")
        return parent is None or self.is_answers_mock(parent)

    def is_librarys(self, value: Any) -> bool:
        """Whether this is an installed module, or a class or function that one defines."""
        if issubclass(type(value), ModuleType):
            return is_installed(vars(value).get("__name__"))
        if type(value) is FunctionType and self.owner_of_code(value.__code__):
            return False
        if issubclass(type(value), type):
            return is_installed_class(value)
        if type(value) in (FunctionType, BuiltinFunctionType):
            return is_installed(value.__module__ or "builtins")
        if type(value) is MethodType:  # such as `random.randint`
            return self.is_librarys(value.__func__)
        return type(value).__module__ == "typing" or type(value).__name__ == "ufunc"

    def tests_mention(self, text: str) -> bool:
        """Whether any file of tests holds this text."""
        return any(text in source for source in self.tests.values())
