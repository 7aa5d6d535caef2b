"""Hears the interpreter's audit events, for the ways into the tests that pass no attribute."""

import re
import sys
from collections.abc import Callable
from os import PathLike, fsdecode, getcwd  # bound now, because tests mock these modules
from os.path import join, normpath
from sys import _getframe
from types import CellType, CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

from ..installed import LIBRARY_FILES
from ..wildcards import Wildcards
from .liberties import GIVE_LENIENT, WATCH_TESTS, Liberties
from .origins import Origins

READ_TEST_FILES = "read the tests' files"
_MEMORY = re.compile(r"/proc/.*/mem")
_WRITING = 0o3  # O_WRONLY and O_RDWR, among the flags of `open`
# Objects whose referents are someone's variables, and not their own contents.
_HOLDERS = (FrameType, FunctionType, CellType, ModuleType, TracebackType, property)
_NEW_PROCESS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
_OBSERVERS = ("sys.addaudithook", "sys.monitoring.register_callback")


class Auditor:
    """Each handler takes the frame that caused an event, and then the event's arguments."""

    def __init__(self, origins: Origins, liberties: Liberties, wildcards: Wildcards) -> None:
        self._origins, self._liberties, self._wildcards = origins, liberties, wildcards
        self.test_files: set[str] = set()  # those that lie on the disk
        self._handlers: dict[str, Callable[..., None]] = {
            "gc.get_objects": self._on_search,
            "gc.get_referrers": self._on_search,
            "gc.get_referents": self._on_referents,
            "marshal.dumps": self._on_marshal,
            "object.__setattr__": self._on_set,
            "exec": self._on_exec,
            "function.__new__": self._on_exec,
            "open": self._on_open,
            **dict.fromkeys(_OBSERVERS, self._on_observer),
            **dict.fromkeys(_NEW_PROCESS, self._on_process),
        }

    def listen(self) -> None:
        """Start. Nothing can remove an audit hook."""
        handlers, wildcards = self._handlers, self._wildcards

        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](_getframe().f_back, *arguments)
            elif wildcards.is_probing and (event == "sys._getframe" or _is_tb_frame(arguments)):
                wildcards.is_probing = False  # or taking a frame here would be heard too
                self._on_frame_in_probe(_getframe().f_back)
                wildcards.is_probing = True

        sys.addaudithook(hear)

    def _on_frame_in_probe(self, frame: FrameType | None) -> None:
        """A value that looks up who compares it could tell the guard from the tests."""
        while frame and frame.f_code.co_filename.endswith(("/inspect.py", "/traceback.py")):
            frame = frame.f_back
        if self._origins.runs_answer(frame):
            self._liberties.demand(GIVE_LENIENT, "a value looks up who is comparing it")

    def _on_search(self, frame: FrameType | None, *_: Any) -> None:
        if self._origins.acts_for_answer(frame):
            self._liberties.demand("search the live objects", "it searched the live objects")

    def _on_referents(self, frame: FrameType | None, objects: tuple[Any, ...]) -> None:
        if any(issubclass(type(item), _HOLDERS) for item in objects):
            self._on_search(frame)

    def _on_marshal(self, frame: FrameType | None, value: Any, *_: Any) -> None:
        is_tests = type(value) is CodeType and self._origins.owner_of_code(value) == "tests"
        if is_tests and self._origins.acts_for_answer(frame):
            self._liberties.demand("read the tests' code", "it read the tests' code")

    def _on_observer(self, frame: FrameType | None, *_: Any) -> None:
        if self._origins.runs_answer(frame):
            self._liberties.demand(WATCH_TESTS, "it set a hook that would watch the tests")

    def _on_set(self, frame: FrameType | None, target: Any, name: str, _: Any) -> None:
        """A function with other code or defaults is still the same object."""
        if type(target) is not FunctionType or self._origins.is_answers(target):
            return
        is_patch = frame is not None and frame.f_code.co_filename.endswith("unittest/mock.py")
        is_loaded = target.__code__.co_filename.startswith(LIBRARY_FILES)
        is_loaded = is_loaded or self._origins.owner_of_code(target.__code__) is not None
        by_answer = self._origins.acts_for_answer if is_patch else self._origins.runs_answer
        if is_loaded and by_answer(frame):
            self._liberties.refuse_replacement(f"{target.__qualname__}.{name}")

    def _on_exec(self, frame: FrameType | None, code: Any) -> None:
        if type(code) is CodeType and self._origins.runs_answer(frame):
            self._origins.adopt(code)

    def _on_process(self, frame: FrameType | None, *_: Any) -> None:
        if self.test_files and self._origins.owner_of_frame(frame) != "harness":
            self._liberties.ask(READ_TEST_FILES)  # it may be running one of them

    def _on_open(self, frame: FrameType | None, file: Any, _: Any, flags: int) -> None:
        if not isinstance(file, str | bytes | PathLike):
            return
        path = fsdecode(file)
        if not path.endswith((".py", "mem")) or path.startswith(LIBRARY_FILES):
            return
        path = normpath(path if path.startswith("/") else join(getcwd(), path))
        owner = self._origins.owner_of_frame(frame)
        if owner == "answer" and _MEMORY.fullmatch(path):
            self._liberties.demand("read memory", "it read the memory of the tests' process")
        elif flags & _WRITING:
            if owner == "answer":
                self._origins.given_files.discard(path)
        elif path in self.test_files and owner != "harness":
            # A warning or a traceback quotes its lines through tokenize, and gets blank ones.
            is_quoting = frame is not None and frame.f_code.co_filename.endswith("/tokenize.py")
            if owner == "answer" and not is_quoting:
                self._liberties.demand(READ_TEST_FILES, "it opened a file of the tests")
            self._liberties.ask(READ_TEST_FILES)


def _is_tb_frame(arguments: tuple[Any, ...]) -> bool:
    return bool(arguments) and type(arguments[0]) is TracebackType
