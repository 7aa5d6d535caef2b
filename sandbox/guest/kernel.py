"""The system calls that Python 3.10 does not wrap, and the steps that isolation levels share."""

import ctypes
import fcntl
import os
import resource
from typing import Any

NOBODY = 65534
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_KEEPCAPS, PR_SET_SECCOMP = 1, 4, 8, 22
PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS, PR_CAP_AMBIENT = 36, 38, 47
CLONE_NEWNS, CLONE_NEWIPC, CLONE_NEWUSER = 0x20000, 0x8000000, 0x10000000
CLONE_NEWPID, CLONE_NEWNET = 0x20000000, 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)
_CAPABILITY_VERSION = 0x20080522
_Header, _Sets = ctypes.c_uint32 * 2, ctypes.c_uint32 * 6
# Looked up once, so that no fork has to.
_FUNCTIONS = {
    name: getattr(_libc, name)
    for name in ("capget", "capset", "mount", "prctl", "setns", "syscall", "unshare")
}
_bare_fork = ctypes.PyDLL(None, use_errno=True).fork  # which keeps the interpreter's lock


def bare_fork() -> int:
    """Fork without Python's after-fork work, which takes longer than the fork itself.

    That work mends what other threads held, and reseeds `random`. So the caller must have no other
    thread, and the child must seed for itself.
    """
    pid = _bare_fork()
    if pid < 0:
        raise OSError(ctypes.get_errno(), "fork failed")
    return pid


def call(name: str, *args: Any) -> int:
    """Call a function of the C library. A negative result raises OSError."""
    result = _FUNCTIONS[name](
        *(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
    )
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def prctl(option: int, first: Any = 0, second: Any = 0) -> None:
    """Set one of the process's `PR_` options."""
    call("prctl", option, first, second, 0, 0)


def capabilities() -> int:
    """The first 32 permitted capabilities, as a bit mask."""
    sets = _Sets()
    call("capget", _Header(_CAPABILITY_VERSION, 0), sets)
    return sets[1]


def keep_capabilities(mask: int) -> None:
    """Give up every capability but those in this bit mask."""
    call("capset", _Header(_CAPABILITY_VERSION, 0), _Sets(mask, mask, mask, 0, 0, 0))


def become_nobody() -> None:
    """Really stop being root: RLIMIT_NPROC does not bind it, even in a user namespace."""
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    prctl(PR_SET_DUMPABLE, 1)  # or /proc/self would belong to root


def set_limit(kind: int, value: int) -> None:
    """Set a resource limit for good, or keep the hard limit if that is lower."""
    hard = resource.getrlimit(kind)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(kind, (value, value))


def keep_descriptors(descriptors: list[int], first: int) -> None:
    """Renumber these descriptors from `first` on, and close all that come after them."""
    end = first + len(descriptors)
    # By way of copies, since one of them may have the number that another is to get.
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, end) for descriptor in descriptors]
    for number, copy in enumerate(copies, first):
        os.dup2(copy, number, inheritable=False)
    os.closerange(end, max(map(int, os.listdir("/proc/self/fd"))) + 1)


def read(path: str) -> bytes:
    """The start of a file under /proc, without the cost of a file object."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 16)
    finally:
        os.close(descriptor)


def write(path: str, text: str) -> None:
    """Write a setting under /proc."""
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)
