"""Runs a project's tests with pytest, under the project's own configuration."""

import contextlib
import doctest
from collections.abc import Generator
from typing import Any

import pytest

from ..loading import Sink
from ..pytest_runner import COMMON_OPTIONS, PrintingPlugin, name_in_file
from .session import Case, ProjectSession, name_of

_OPTIONS = [
    *COMMON_OPTIONS,
    *("--tb=no", "--quiet", "--continue-on-collection-errors", "-pno:faulthandler"),
    # The host has read `addopts`. What the rest says of plugins that are not loaded is no error.
    *("-oaddopts=", "-orequired_plugins=", "-ostrict_config=false", "-ostrict_markers=false"),
    *("-Wignore::pytest.PytestConfigWarning", "-Wignore::pytest.PytestUnknownMarkWarning"),
]


def run_pytest(session: ProjectSession) -> None:
    """Have pytest collect the session's files, and run the cases that it chooses."""
    arguments = [*_OPTIONS, *session.pytest_options(), *session.files_to_run()]
    plugin = _Plugin(session)
    plugins: list[object] = [plugin]
    if session.printed.is_wanted:
        plugins.append(PrintingPlugin(session.printed, lambda item: plugin.cases[item].test))
    with contextlib.redirect_stderr(Sink(2)) as errors:
        status = pytest.main(arguments, plugins=plugins)
    if status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR):
        raise RuntimeError(f"pytest did not run: {errors.getvalue().strip()[-1000:]}")


def _case(item: Any) -> Case | None:
    """None for what a plugin collects, such as a linter's check."""
    file = item.nodeid.partition("::")[0]
    if isinstance(item, pytest.Function):
        return Case(name_of(file, name_in_file(item)), file, item.nodeid)
    if type(item).__name__ == "DoctestItem":
        name = item.name if file.endswith(".py") else file
        return Case(f"doctest.{name}", file, item.nodeid)
    return None


class _Plugin:
    """Passes pytest's results on to the session."""

    def __init__(self, session: ProjectSession) -> None:
        self._session = session
        self.cases: dict[Any, Case] = {}
        self._error: BaseException | None = None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        """pytest would only print why a conftest.py cannot be imported."""
        if failure := (yield).excinfo:
            self._session.abort(failure[1].__cause__ or failure[1])

    def pytest_internalerror(self, excinfo: Any) -> None:
        """Likewise for a fault in a plugin or a hook."""
        self._session.abort(excinfo.value)

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        """pytest wraps an error in importing a test file in one of its own."""
        if call.when == "collect":
            error = call.excinfo.value
            while type(error).__module__.startswith("_pytest") and error.__cause__:
                error = error.__cause__
            self._session.fail_to_collect(node.nodeid, error)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        """A script among the tests that exits as it is imported would end pytest."""
        outcome = yield
        if outcome.excinfo and isinstance(outcome.excinfo[1], SystemExit):
            self._session.fail_to_collect(collector.nodeid, outcome.excinfo[1])
            outcome.force_result(pytest.CollectReport(collector.nodeid, "passed", None, []))

    def pytest_collectreport(self, report: Any) -> None:
        """A whole file is skipped, often for want of a library."""
        if report.skipped:
            reason = report.longrepr[2].removeprefix("Skipped: ")
            self._session.fail_to_collect(report.nodeid, pytest.skip.Exception(reason))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        """Keep the cases that the session chooses."""
        self.cases = {item: case for item in items if (case := _case(item))}
        chosen = self._session.choose(self.cases.values())
        items[:] = [item for item in items if self.cases.get(item) in chosen]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        """Around a case's set-up, call and clean-up."""
        self._error = None
        self._session.begin(self.cases[item])
        interrupted = (yield).excinfo
        error = interrupted[1] if interrupted else self._error
        self._session.finish(self.cases[item], error)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        """Keep a case's first error. A skip or an expected failure has not passed."""
        report = (yield).get_result()
        if self._error is not None:
            return
        if hasattr(report, "wasxfail"):
            self._error = pytest.xfail.Exception("it is expected to fail")
        elif not report.passed:
            error = call.excinfo.value if call.excinfo else AssertionError(str(report.longrepr))
            self._error = _explained(error)


def _explained(error: BaseException) -> BaseException:
    """An error that says what happened, for those that leave that to pytest's report."""
    if isinstance(error, pytest.FixtureLookupError):
        return LookupError(f"no fixture `{error.argname}` is found; is its plugin installed?")
    error = getattr(error, "failures", [error])[0] if "Doctest" in type(error).__name__ else error
    if isinstance(error, doctest.UnexpectedException):
        return error.exc_info[1]
    if isinstance(error, doctest.DocTestFailure):
        source, wanted = error.example.source.strip(), error.example.want.strip()
        return AssertionError(f"{source} gave {error.got.strip()}, and not {wanted}")
    return error
