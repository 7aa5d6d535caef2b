"""The host's handle on a worker: a warm interpreter that forks a confined process for each run."""

import contextlib
import functools
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..common.errors import SandboxError
from .cases import run_cases
from .exchange import Exchange
from .jail import is_host_root, jail_command
from .job import Job, Limits, RunReport
from .runtime import GUEST, Runtime
from .suite import ProgramSuite

Level = Literal["namespaces", "landlock", "none"]
_START_SECONDS = 600  # importing TensorFlow from a cold network disk
_EXIT_SECONDS = 1  # for a worker to end its runs by itself, before it is killed
_BOOT = f"""
import importlib.util, sys
del sys.path[0]
spec = importlib.util.spec_from_file_location("_murphy_guest", {str(GUEST / "__init__.py")!r})
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("_murphy_guest.zygote").main()
"""
# All the environment variables that a run gets, but for PATH, HOME and TMPDIR.
_VARIABLES = {
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "USER": "sandbox",
    "PYTHONHASHSEED": "0",
    "MPLBACKEND": "Agg",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "MALLOC_ARENA_MAX": "2",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


@dataclass(frozen=True)
class Confinement:
    """Where runs happen, and what they may see and use."""

    runtime: Runtime
    level: Level
    limits: Limits
    hidden: tuple[str, ...] = ()  # paths inside the visible ones that runs must not read
    max_landlock_abi: int = 99
    withheld: tuple[str, ...] = ()  # installed packages that are among the hidden paths


class Worker:
    """Starts on first use, and serves many runs at a time."""

    def __init__(self, confinement: Confinement, preload: Sequence[str]) -> None:
        self._confinement, self._preload = confinement, preload
        self._starting = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._control, self._theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._home: str | None = None
        self.landlock_abi = 0
        self.threads = 0  # more than one makes forking unsafe
        self.users = 0  # kept by the pool

    def start(self) -> None:
        """Start the interpreter and wait for its imports, unless that has been done."""
        with self._starting:
            if self._process is None:
                try:
                    self._spawn()
                    self._set_up()
                except (OSError, ValueError) as error:
                    cause = self._last_words() or error
                    raise SandboxError(f"the worker did not start: {cause}") from None

    def run(
        self,
        job: Job,
        on_sleep: Callable[[bool], None],
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> RunReport:
        """Run a job to its end. `on_sleep` is told when it stops and starts computing.

        Once `is_cancelled` is true, this kills the run and raises CancelledError.
        """
        start_run = functools.partial(self._start_run, is_cancelled=is_cancelled)
        try:
            if isinstance(job.suite, ProgramSuite):
                return run_cases(job, job.suite, start_run, on_sleep)
            with start_run(job) as exchange:
                return exchange.follow(on_sleep)
        except (OSError, SandboxError) as error:
            raise SandboxError(f"{error} {self._last_words()}".strip()) from None

    def hang_up(self) -> None:
        """Tell the worker to kill its runs and exit, without waiting for it."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """End the worker and its runs, and remove their files."""
        self.hang_up()
        with self._starting:
            if self._process is not None and not self._log.closed:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    # One that is still importing has no runs, and would not hear us.
                    self._process.wait(_EXIT_SECONDS if self.threads else 0)
                if self._process.returncode != 0:
                    _kill_session(self._process.pid)
                self._process.wait()
            for handle in (self._control, self._theirs, self._log):
                handle.close()
            _remove(self._home)

    @contextlib.contextmanager
    def _start_run(self, job: Job, is_cancelled: Callable[[], bool]) -> Iterator[Exchange]:
        limits = self._confinement.limits
        scratch = tempfile.mkdtemp(dir=self._home) if self._home else None
        request = {
            "limits": vars(limits),
            "timeout": job.timeout,
            "scratch": scratch,
            # Known ahead, because the answer's process must fork before the tests are read.
            "sealed": job.judge == "sealed" and not job.suite.judged_on_host,
            "show_output": job.show_output,
        }
        try:
            with contextlib.closing(Exchange(job, limits, is_cancelled)) as exchange:
                exchange.hand_over(self._control, request)
                yield exchange
        finally:
            _remove(scratch)

    def _spawn(self) -> None:
        confinement = self._confinement
        runtime = confinement.runtime
        jail, descriptors = [], []
        if confinement.level == "namespaces":
            jail, descriptors = jail_command(runtime.visible, confinement.hidden, is_host_root())
        else:
            self._home = tempfile.mkdtemp(prefix="murphy-worker-")
            os.chmod(self._home, 0o711)
        home = self._home or "/tmp"
        path = f"{Path(runtime.python).parent}:/usr/local/bin:/usr/bin:/bin"
        command = [*jail, runtime.python, "-s", "-B", "-c", _BOOT, str(self._theirs.fileno())]
        try:
            with self._theirs:
                self._process = subprocess.Popen(
                    command,
                    env={**_VARIABLES, "PATH": path, "HOME": home, "TMPDIR": home},
                    cwd=home,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=self._log,
                    pass_fds=[self._theirs.fileno(), *descriptors],
                    start_new_session=True,
                )
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _set_up(self) -> None:
        confinement = self._confinement
        setup = {
            "level": confinement.level,
            "visible": confinement.runtime.visible,
            "hidden": confinement.hidden,
            "withheld": confinement.withheld,
            "as_root": is_host_root(),
            "home": self._home,
            "preload": self._preload,
            "max_landlock_abi": confinement.max_landlock_abi,
        }
        self._control.settimeout(_START_SECONDS)
        self._control.send(json.dumps(setup).encode())
        hello = json.loads(self._control.recv(4096))
        self.threads, self.landlock_abi = hello["threads"], hello["landlock_abi"]

    def _last_words(self) -> str:
        """The last line of the worker's log."""
        try:
            size = os.fstat(self._log.fileno()).st_size
            text = os.pread(self._log.fileno(), 500, max(0, size - 500))
        except (OSError, ValueError):
            return ""
        return text.decode(errors="replace").strip().rpartition("\n")[2]


def _kill_session(leader: int) -> None:
    """A worker that died outside a jail leaves its runs' children behind, in its session."""
    for _ in range(3):  # a process may fork while its group is looked up
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if os.getsid(pid) == leader:
                    os.killpg(os.getpgid(pid), signal.SIGKILL)


def _remove(folder: str | None) -> None:
    """A run may leave folders that are unreadable, or nested deeper than Python can recurse."""
    if folder is None:
        return
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        if os.path.exists(folder):
            subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True)
            subprocess.run(["rm", "-rf", folder], capture_output=True)
