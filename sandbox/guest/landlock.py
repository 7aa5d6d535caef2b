"""The `landlock` level, for hosts without user namespaces: Landlock, seccomp and limits."""

import contextlib
import os
import resource
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from . import kernel, seccomp

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_RIGHTS_BY_ABI = {1: 13, 2: 14, 3: 15, 4: 15}  # how many the kernel knows; 16 from version 5
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_PROCESS_FILES = (
    "/proc/self",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/vmstat",
    "/proc/filesystems",
)
_CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH = 1, 2
# RLIMIT_NPROC counts all of a user's threads here, so it only backs up the worker's own count.
_PROCESS_SLACK = 4


def abi() -> int:
    """The kernel's version of Landlock."""
    return kernel.call("syscall", _CREATE_RULESET, None, 0, 1)


def read_rules(visible: Sequence[str], hidden: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Paths with their rights. Landlock cannot deny, so around a hidden path it allows singly."""
    for path in visible:
        if any(secret.startswith(path + "/") for secret in hidden):
            yield path, _READ_DIR
            yield from read_rules(
                [entry.path for entry in os.scandir(path) if not entry.is_symlink()], hidden
            )
        elif path not in hidden:
            yield path, _READ


def confine(
    limits: dict[str, int],
    readable: Sequence[tuple[str, int]],
    scratch: str,
    as_root: bool,
    version: int,
) -> None:
    """Let this process read `readable` and write `scratch`, and take its privileges."""
    everything = (1 << _RIGHTS_BY_ABI.get(version, 16)) - 1
    tcp_rights = 3 if version >= 4 else 0  # bind and connect
    scopes = 3 if version >= 6 else 0  # abstract sockets and signals
    attributes = struct.pack("QQQ", everything, tcp_rights, scopes)
    ruleset = kernel.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    rules = [
        *readable,
        *((path, _READ) for path in _PROCESS_FILES),
        *((path, _FILE_RIGHTS) for path in _DEVICES),
    ]
    for path, rights in [*rules, (scratch, everything)]:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            descriptor = os.open(path, os.O_PATH)
            rights &= everything if os.path.isdir(path) else everything & _FILE_RIGHTS
            kernel.call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
            # /proc/self stays open, since its rule lasts only while its inode does.
            if not path.startswith("/proc/"):
                os.close(descriptor)
    if as_root:
        os.chown(scratch, kernel.NOBODY, kernel.NOBODY)
        _leave_root()
    else:
        kernel.keep_capabilities(0)
    kernel.set_limit(
        resource.RLIMIT_NPROC, _threads_of(os.getuid()) + _PROCESS_SLACK * limits["processes"]
    )
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    kernel.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    seccomp.install(seccomp.on_host(version))
    os.utime = _utime


def _utime(
    path: Any, *_: Any, dir_fd: int | None = None, follow_symlinks: bool = True, **__: Any
) -> None:
    """The filtered call succeeds even without a file, so `Path.touch` would not create one."""
    os.stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)


def _leave_root() -> None:
    """Become nobody, but keep the right to pass through root's folders.

    The interpreter may be in one. Landlock decides what opens.
    """
    held = [
        bit for bit in (_CAP_DAC_READ_SEARCH, _CAP_DAC_OVERRIDE) if kernel.capabilities() >> bit & 1
    ]
    kernel.prctl(kernel.PR_SET_KEEPCAPS, 1)
    kernel.become_nobody()
    kernel.keep_capabilities(1 << held[0] if held else 0)
    if held:
        kernel.prctl(kernel.PR_CAP_AMBIENT, 2, held[0])


def _threads_of(uid: int) -> int:
    """How many threads this user has on the whole machine."""
    count = 0
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            tasks = os.stat(f"/proc/{name}/task")
            count += tasks.st_nlink - 2 if tasks.st_uid == uid else 0
    return count
