"""Runs a program once for each input, in a fresh fork, and sends back what it printed or returned.

The expected outputs never enter the sandbox: the host compares.
"""

import atexit
import base64
import builtins
import contextlib
import io
import json
import os
import resource
import signal
import sys
import tempfile
import threading
import traceback
from types import CodeType, ModuleType
from typing import IO, Any, NoReturn

from .channel import Channel
from .failures import SOLUTION_FILE, Sources

_STACK_BYTES = 100 << 20  # contest solutions recurse deeply


def run_programs(channel: Channel) -> None:
    job = channel.job
    sources = Sources(job)
    try:
        code = compile(sources.solution, SOLUTION_FILE, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        channel.send("abort", **sources.describe(error))
        return
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_STACK, (_STACK_BYTES, resource.getrlimit(resource.RLIMIT_STACK)[1])
        )
    for name, given in zip(job["names"], job["inputs"], strict=True):
        with contextlib.ExitStack() as stack:
            stdin, stdout, stderr, notes = files = [
                stack.enter_context(tempfile.TemporaryFile()) for _ in range(4)
            ]
            stdin.write(b"" if job["function"] else given.encode(errors="replace"))
            stdin.seek(0)
            pid = os.fork()
            if pid == 0:
                os.close(channel.descriptor)
                _execute(code, sources, job["function"], given, files)
            exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            if (
                exit_code == -signal.SIGKILL
            ):  # perhaps from outside; the host decides whether to try again
                os.kill(os.getpid(), signal.SIGKILL)
            texts = {"stdout": stdout, "stderr": stderr, "notes": notes}
            read = {key: _read(file, job["max_output"] + 1) for key, file in texts.items()}
            channel.send("output", name=name, exit_code=exit_code, **read)
    for path in job["fetch"]:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            channel.send(
                "file",
                name=path,
                content=base64.b64encode(file.read(job["max_output"] + 1)).decode(),
            )


def _read(file: IO[bytes], limit: int) -> str:
    file.seek(0)
    return file.read(limit).decode(errors="replace")


def _execute(
    code: CodeType, sources: Sources, function: str, given: str, files: list[Any]
) -> NoReturn:
    errors: list[BaseException] = []
    notes: dict[str, Any] = {}
    exit_code, pid = 1, os.getpid()
    try:
        for descriptor in range(3):
            os.dup2(files[descriptor].fileno(), descriptor)
        sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # pyright: ignore  # noqa: SIM115
        threading.excepthook = lambda hook: errors.append(hook.exc_value or RuntimeError())
        module = ModuleType("solution" if function else "__main__")
        vars(module).update(__builtins__=builtins, __file__=SOLUTION_FILE)
        sys.modules[module.__name__] = module
        atexit._clear()
        try:
            exec(code, vars(module))
            if function:
                owner = module.Solution() if hasattr(module, "Solution") else module
                notes["returned"] = json.loads(
                    json.dumps(getattr(owner, function)(*json.loads(given)))
                )
        except BaseException as error:
            errors.append(error)
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and not thread.daemon:
                thread.join()
        atexit._run_exitfuncs()
        failures = [error for error in errors if function or not _is_clean_exit(error)]
        exit_code = _report(failures[0]) if failures else 0
        if failures:
            notes = sources.describe(failures[0])
        if os.getpid() == pid:
            os.write(files[3].fileno(), json.dumps(notes).encode())
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, *vars(module).values()):
            if isinstance(stream, io.IOBase) and not stream.closed and stream.writable():
                stream.flush()
    except BaseException:
        exit_code = 1
    finally:
        os._exit(exit_code)


def _is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code in (0, None)


def _report(error: BaseException) -> int:
    """Write to stderr what the interpreter would, and return the exit code that it would."""
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code & 0xFF or 1
    with contextlib.suppress(Exception):
        traceback.print_exception(
            type(error), error, error.__traceback__ and error.__traceback__.tb_next
        )
    return 1
