"""Runs a pytest file. A test is a function with all its parameters, and needs all to pass."""

import base64
import importlib
import os
from collections.abc import Callable, Generator
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from .failures import SOLUTION_FILE
from .printing import Printed
from .session import Session

_UNUSED_PLUGINS = "cacheprovider faulthandler junitxml pastebin doctest stepwise terminal"
# A project's own tests run with these too.
COMMON_OPTIONS = ["--assert=plain", "--capture=sys", "--rootdir=.", "--confcutdir=."]
OPTIONS = [*COMMON_OPTIONS, "--noconftest", "-c", os.devnull]
OPTIONS += [f"-pno:{plugin}" for plugin in _UNUSED_PLUGINS.split()]


def run_pytest(session: Session) -> None:
    """Have pytest collect and run the module that the session loads."""
    # The task's own. One that the solution plants is never read.
    conftest = session.job["files"].get("conftest.py")
    plugins: list[object] = [_Plugin(session, session.load())]
    if conftest is not None:
        Path("conftest.py").write_bytes(base64.b64decode(conftest))
        plugins.append(importlib.import_module("conftest"))
    if session.printed.is_wanted:
        plugins.append(PrintingPlugin(session.printed, name_in_file))
    Path("test_solution.py").write_text("")
    pytest.main([*OPTIONS, "test_solution.py"], plugins=plugins)


def name_in_file(item: Any) -> str:
    """A test function's name after those of its classes, without its parameters."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return ".".join([*classes, item.originalname])


def _is_solutions(item: Any) -> bool:
    return getattr(getattr(item.function, "__code__", None), "co_filename", "") == SOLUTION_FILE


class PrintingPlugin:
    """Hears the answer during each test's call. A fixture may serve hidden tests too."""

    def __init__(self, printed: Printed, name_of: Callable[[Any], str]) -> None:
        self._printed, self._name_of = printed, name_of

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, Any, None]:
        """Innermost, so that pytest's own streams are in place."""
        self._printed.begin(self._name_of(item))
        yield
        self._printed.end()


class _Plugin:
    """Gives pytest the loaded module, and passes its results on to the session."""

    def __init__(self, session: Session, module: ModuleType) -> None:
        self._session, self._module = session, module
        self._error: BaseException | None = None  # the first of the call that is running

    def pytest_pycollect_makemodule(self, module_path: Path, parent: Any) -> Any:
        """Collect from our module, in place of the empty file."""
        collector = pytest.Module.from_parent(parent, path=module_path)
        collector.obj = self._module
        return collector

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        """An error in collection fails the whole run."""
        if call.when == "collect":
            self._session.abort(call.excinfo.value)

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        """Keep the wanted tests, and none that the solution defined."""
        items[:] = filter(self._is_wanted, items)
        self._session.calls_left.update(map(name_in_file, items))
        self._session.plan(list(self._session.calls_left))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        """Keep a call's first error, and pass it on after the clean-up."""
        report = (yield).get_result()
        if not report.passed and self._error is None:
            unexplained = AssertionError(f"the test {report.outcome}")
            self._error = call.excinfo.value if call.excinfo else unexplained
        if call.when == "teardown":
            error, self._error = self._error, None
            self._session.end_call(name_in_file(item), error)

    def _is_wanted(self, item: Any) -> bool:
        name, session = name_in_file(item), self._session
        return name in session.job["names"] or (session.wanted(name) and not _is_solutions(item))
