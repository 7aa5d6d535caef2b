"""The `namespaces` level: each run gets its own user, PID, mount, network and IPC namespaces inside the jail."""

import fcntl
import os
import resource
import shutil
import socket
import struct
from collections.abc import Sequence

from . import kernel, seccomp

UID = 1000
_NOSUID_NODEV, _NOEXEC, _BIND, _RECURSIVE, _PRIVATE = 6, 8, 0x1000, 0x4000, 0x40000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_SLEEP = shutil.which("sleep") or "/bin/sleep"


def fork() -> tuple[int, int]:
    """Fork into a new PID namespace. Returns the child's pid (0 in the child) and that of the namespace's init.

    The init is a `sleep`, so the large worker is copied once and the code under test is an ordinary process.
    Killing the init ends everything in the namespace.
    """
    seccomp.in_namespaces()  # assembled once, here in the worker
    ours = os.open("/proc/self/ns/pid", os.O_RDONLY)
    kernel.call("unshare", kernel.CLONE_NEWPID)
    init = os.posix_spawn(_SLEEP, ["sleep", "2147483647"], {})
    pid = os.fork()
    if pid:
        kernel.call("setns", ours, kernel.CLONE_NEWPID)
    os.close(ours)
    return pid, init


def confine(limits: dict[str, int], visible: Sequence[str], as_root: bool) -> None:
    kernel.call("unshare", kernel.CLONE_NEWNS | kernel.CLONE_NEWNET | kernel.CLONE_NEWIPC)
    _mount("none", "/", "", _RECURSIVE | _PRIVATE)
    for folder in ("/tmp", "/dev/shm"):
        _mount_scratch(folder, limits["disk_mb"], visible)
    _mount("proc", "/proc", "proc", _NOSUID_NODEV | _NOEXEC)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    if as_root:
        kernel.become_nobody()
    uid, gid = os.getuid(), os.getgid()
    kernel.call("unshare", kernel.CLONE_NEWUSER)
    kernel.write("/proc/self/setgroups", "deny")
    kernel.write("/proc/self/uid_map", f"{UID} {uid} 1")
    kernel.write("/proc/self/gid_map", f"{UID} {gid} 1")
    kernel.keep_capabilities(0)
    kernel.set_limit(
        resource.RLIMIT_NPROC, limits["processes"]
    )  # counted within the new user namespace
    seccomp.install(seccomp.in_namespaces())


def _mount_scratch(folder: str, megabytes: int, visible: Sequence[str]) -> None:
    """Cover `folder` with an empty one, but keep showing a task environment that lives inside it."""
    covered = {path: os.open(path, os.O_PATH) for path in visible if path.startswith(folder + "/")}
    _mount("tmpfs", folder, "tmpfs", _NOSUID_NODEV, f"size={megabytes}m,nr_inodes=65536,mode=1777")
    for path, descriptor in covered.items():
        source = f"/proc/self/fd/{descriptor}"
        os.makedirs(path if os.path.isdir(source) else os.path.dirname(path), exist_ok=True)
        if not os.path.exists(path):
            os.mknod(path)
        _mount(source, path, "", _BIND | _RECURSIVE)
        os.close(descriptor)


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    kernel.call(
        "mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode()
    )
