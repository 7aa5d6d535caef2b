"""Runs a program once for each input, in a fresh fork, and sends back what it printed or returned.

The host sends one input at a time, and hangs up when it has seen enough. It also compares and keeps
the time, so the expected outputs never enter this sandbox.
"""

import atexit
import base64
import builtins
import contextlib
import gc
import json
import numbers
import os
import resource
import signal
import struct
import sys
import tempfile
import threading
import traceback
from types import CodeType, ModuleType
from typing import IO, Any, NamedTuple, NoReturn

from . import contest, shutdown
from .channel import Channel
from .failures import SOLUTION_FILE, Sources
from .printing import MAX_PRINTED, TOP_LEVEL, Echo, PrintedApart, new_pipe, tap_streams

# Python 3.10 takes about 450 bytes of C stack for each call, and a search may go a million deep.
_STACK_BYTES = 512 << 20
_PLAIN_STACK_BYTES = 100 << 20  # a child process takes this much for each of its threads
_LOOK_SECONDS = 0.02
_CHUNK = 1 << 20
_HEADER = struct.Struct("!QQ")  # before each input: its size, and the most output that is wanted


class _Files(NamedTuple):
    """Those of one case. They are real files, so that `os.fstat(0)` and `mmap` work."""

    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]
    notes: IO[bytes]  # JSON: the value that was returned, or how the program failed


def run_programs(channel: Channel) -> None:
    """Serve the host's inputs until it has no more, then send the files that it asked for."""
    job = channel.job
    try:
        program = _Program(job, PrintedApart(channel))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        channel.send("abort", **Sources(job).describe(error))
        return
    _raise_stack_limit(_PLAIN_STACK_BYTES if job["plain"] else _STACK_BYTES)
    with open(channel.descriptor, "rb", closefd=False) as host:
        while header := host.read(_HEADER.size):
            size, max_output = _HEADER.unpack(header)
            with contextlib.ExitStack() as stack:
                files = _Files(*(stack.enter_context(tempfile.TemporaryFile()) for _ in range(4)))
                if not _store_input(channel, host, size, files.stdin):
                    return
                exit_code = program.run(files, channel.descriptor)
                channel.send(
                    "output",
                    exit_code=exit_code,
                    stdout=_read(files.stdout, max_output + 1),
                    stderr=_read(files.stderr, max_output if job["plain"] else 0),
                    notes=_read(files.notes, max_output + 1),
                )
    _send_files(channel)


def _raise_stack_limit(size: int) -> None:
    hard_limit = resource.getrlimit(resource.RLIMIT_STACK)[1]
    if hard_limit != resource.RLIM_INFINITY:
        size = min(size, hard_limit)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_STACK, (size, hard_limit))


def _store_input(channel: Channel, host: IO[bytes], size: int, file: IO[bytes]) -> bool:
    """Copy in pieces, so that no fork inherits a large input. False if it does not fit the disk."""
    try:
        for start in range(0, size, _CHUNK):
            file.write(host.read(min(_CHUNK, size - start)))
        file.seek(0)
    except OSError as error:
        channel.send("abort", **Sources(channel.job).describe(error))
        with contextlib.suppress(OSError):
            file.close()
        return False
    return True


def _send_files(channel: Channel) -> None:
    """One byte more than a limit is sent, by which the host knows that it was passed."""
    room = channel.job["max_fetched"] + 1
    for path in dict.fromkeys(channel.job["fetch"]):
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            content = file.read(min(room, channel.job["max_output"] + 1))
            room -= len(content)
            channel.send("file", name=path, content=base64.b64encode(content).decode())


def _read(file: IO[bytes], limit: int) -> str:
    """As base64, which grows by a third where JSON's escapes could grow sixfold."""
    size = min(limit, os.fstat(file.fileno()).st_size)
    return base64.b64encode(os.pread(file.fileno(), size, 0)).decode()


class _Program:
    """A solution that is compiled once, and forked for each case."""

    def __init__(self, job: dict[str, Any], printed: PrintedApart) -> None:
        self._printed = printed
        self._sources = sources = Sources(job)
        self._function: str = job["function"]
        self._plain: bool = job["plain"]
        # Filled once, here: in a fork, touching hundreds of objects would copy as many pages.
        self._module = ModuleType("solution" if self._function else "__main__")
        if not self._plain:
            vars(self._module).update(contest.imported_names())
            contest.limit_digits(contest.DIGIT_LIMIT)  # it holds for literals too
        vars(self._module).update(__builtins__=builtins, __file__=SOLUTION_FILE)
        as_written = self._plain or self._function
        self._code: CodeType = (
            sources.compile_solution() if as_written else contest.compile_program(sources)
        )

    def run(self, files: _Files, channel: int) -> int:
        """Run one case. Returns its exit code, which is negative for a signal."""
        pipe = new_pipe() if self._printed.is_wanted else None
        pid = os.fork()
        if pid == 0:
            os.close(channel)
            self._become_case(files, pipe)
        if pipe:
            self._listen(pid, *pipe)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if exit_code == -signal.SIGKILL:  # perhaps from outside; the host decides whether to retry
            os.kill(os.getpid(), signal.SIGKILL)
        return exit_code

    def _listen(self, pid: int, reader: int, writer: int) -> None:
        """Pass on what a case prints, until it ends. A child of its own may keep the pipe open."""
        os.close(writer)
        self._printed.begin(TOP_LEVEL)  # the host knows which case it is
        self._printed.pipe = reader
        while self._printed.listen([], _LOOK_SECONDS):
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                break
        self._printed.end()
        self._printed.pipe = None
        os.close(reader)

    def _become_case(self, files: _Files, pipe: tuple[int, int] | None) -> NoReturn:
        exit_code = 1
        try:
            gc.freeze()  # what exists by now is not the program's to finalize
            atexit._clear()
            for descriptor, file in enumerate(files[:3]):
                os.dup2(file.fileno(), descriptor)
            stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
            sys.stdin = sys.__stdin__ = stdin  # pyright: ignore[reportAttributeAccessIssue]
            if pipe:
                tap_streams(Echo(pipe[1], allowance=MAX_PRINTED + 1))
            exit_code = self._run_to_exit(files.notes.fileno())
        finally:
            os._exit(exit_code)

    def _run_to_exit(self, notes_file: int) -> int:
        errors: list[BaseException] = []
        threading.excepthook = lambda hook: errors.append(hook.exc_value or RuntimeError())
        notes, pid = "{}", os.getpid()
        try:
            notes = self._execute()
        except BaseException as error:
            errors.append(error)
        shutdown.finish_threads_and_handlers()
        failures = [error for error in errors if self._function or not _is_clean_exit(error)]
        exit_code = _report(failures[0], print_trace=self._plain) if failures else 0
        if failures:
            notes = json.dumps(self._sources.describe(failures[0]))
        if os.getpid() == pid:  # and not a fork that the program made
            os.write(notes_file, notes.encode())
        if not self._function:
            shutdown.flush_output()
        return exit_code

    def _execute(self) -> str:
        """Run the solution, and call its function if the task names one. Returns the notes."""
        module = sys.modules[self._module.__name__] = self._module
        arguments = []
        if self._function:  # they come as standard input, which is then at its end
            contest.limit_digits(0)
            arguments = json.load(sys.stdin)
        if not self._plain:
            contest.prepare(vars(module))
        exec(self._code, vars(module))
        if not self._function:
            return "{}"
        returned = self._find_function(module)(*arguments)
        contest.limit_digits(0)
        return f'{{"returned": {_as_json(returned)}}}'

    def _find_function(self, module: ModuleType) -> Any:
        """A method of `Solution`, or a function of the solution's own."""
        name, namespace = self._function, vars(module)
        is_supplied = namespace.get(name) is contest.imported_names().get(name)
        if "Solution" in namespace and (is_supplied or hasattr(module.Solution, name)):
            return getattr(module.Solution(), name)
        # Or an empty answer would pass a task that asks for `gcd`.
        if is_supplied and name not in self._code.co_names:
            namespace.pop(name, None)
        return getattr(module, name)


def _as_json(value: Any) -> str:
    """Tuples become lists, and numpy's values and other numbers become Python's own."""
    try:
        return json.dumps(value)
    except TypeError:  # the slower way, which most results do not need
        return json.dumps(_builtin(value))


def _builtin(value: Any) -> Any:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_builtin(item) for item in value]
    if isinstance(value, dict):
        return {
            key if isinstance(key, tuple) else _builtin(key): _builtin(item)
            for key, item in value.items()
        }
    if isinstance(value, numbers.Number) and not isinstance(value, int | float | complex):
        exact: Any = value  # a Fraction or a Decimal
        return int(exact) if exact == int(exact) else float(exact)
    return value


def _is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code in (0, None)


def _report(error: BaseException, print_trace: bool) -> int:
    """Return the exit code that the interpreter would, and write to stderr what it would."""
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code & 0xFF or 1
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_filename == __file__:
        trace = trace.tb_next
    with contextlib.suppress(Exception):
        if isinstance(error, SystemExit):
            print(error.code, file=sys.stderr)
        elif print_trace:
            traceback.print_exception(type(error), error, trace)
    return 1
