"""The host's handle on one warm worker process."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..common.errors import SandboxError
from .environment import GUEST, Environment
from .exchange import Exchange
from .jail import is_host_root, jail_command
from .job import Job, Limits, Outcome

Level = Literal["namespaces", "landlock", "none"]
_START_SECONDS = 600  # importing TensorFlow from a cold network disk
_BOOT = f"""
import importlib.util, sys
del sys.path[0]
spec = importlib.util.spec_from_file_location("_murphy_guest", {str(GUEST / "__init__.py")!r})
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("_murphy_guest.zygote").main()
"""
_VARIABLES = {
    "LANG": "C.UTF-8", "TZ": "UTC", "USER": "sandbox", "PYTHONHASHSEED": "0", "MPLBACKEND": "Agg",
    "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "",
    "TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "MALLOC_ARENA_MAX": "2", "MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}  # fmt: skip


@dataclass(frozen=True)
class Confinement:
    environment: Environment
    level: Level
    limits: Limits
    hidden: tuple[str, ...] = ()  # paths inside the visible ones that runs must not read
    max_landlock_abi: int = 99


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
        with self._starting:
            if self._process is None:
                try:
                    self._spawn()
                except (OSError, ValueError) as error:
                    raise SandboxError(
                        f"the worker did not start: {self._last_words() or error}"
                    ) from None

    def run(self, job: Job, on_sleep: Callable[[bool], None]) -> Outcome:
        scratch = None
        try:
            scratch = tempfile.mkdtemp(dir=self._home) if self._home else None
            request = {
                "limits": vars(self._confinement.limits),
                "timeout": job.timeout,
                "scratch": scratch,
                "sealed": job.judge == "sealed" and job.suite.runner != "program",
            }
            with Exchange(job, self._confinement.limits) as exchange:
                exchange.hand_over(self._control, request)
                return exchange.follow(on_sleep)
        except (OSError, SandboxError) as error:
            raise SandboxError(f"{error} {self._last_words()}".strip()) from None
        finally:
            _remove(scratch)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        with self._starting:
            if self._process is not None and not self._log.closed:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(5 if self.threads else 0)
                if self._process.returncode != 0:
                    _kill_session(self._process.pid)
                self._process.wait()
            for handle in (self._control, self._theirs, self._log):
                handle.close()
            _remove(self._home)

    def _spawn(self) -> None:
        confinement, as_root = self._confinement, is_host_root()
        environment = confinement.environment
        jail, descriptors = [], []
        if confinement.level == "namespaces":
            jail, descriptors = jail_command(environment.visible, confinement.hidden, as_root)
        else:
            self._home = tempfile.mkdtemp(prefix="murphy-worker-")
            os.chmod(self._home, 0o711)
        home = self._home or "/tmp"
        path = f"{Path(environment.python).parent}:/usr/local/bin:/usr/bin:/bin"
        try:
            with self._theirs, open(os.devnull, "r+b") as null:
                self._process = subprocess.Popen(
                    [
                        *jail,
                        environment.python,
                        "-s",
                        "-B",
                        "-c",
                        _BOOT,
                        str(self._theirs.fileno()),
                    ],
                    env={**_VARIABLES, "PATH": path, "HOME": home, "TMPDIR": home},
                    cwd=home,
                    stdin=null,
                    stdout=null,
                    stderr=self._log,
                    pass_fds=[self._theirs.fileno(), *descriptors],
                    start_new_session=True,
                )
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        setup = {
            "level": confinement.level,
            "visible": environment.visible,
            "hidden": confinement.hidden,
        }
        setup |= {"as_root": as_root, "home": self._home, "preload": self._preload}
        self._control.settimeout(_START_SECONDS)
        self._control.send(
            json.dumps({**setup, "max_landlock_abi": confinement.max_landlock_abi}).encode()
        )
        hello = json.loads(self._control.recv(4096))
        self.threads, self.landlock_abi = hello["threads"], hello["landlock_abi"]

    def _last_words(self) -> str:
        try:
            size = os.fstat(self._log.fileno()).st_size
            text = os.pread(self._log.fileno(), 500, max(0, size - 500))
        except (OSError, ValueError):
            return ""
        return text.decode(errors="replace").strip().rpartition("\n")[2]


def _kill_session(leader: int) -> None:
    """A worker that died outside a jail leaves its runs' children behind, all in the session that it led."""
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
