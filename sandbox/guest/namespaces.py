"""The `namespaces` level: a run's own user, PID, mount, network and IPC namespaces, in the jail."""

import fcntl
import os
import resource
import shutil
import socket
import struct
from collections.abc import Callable, Sequence

from . import kernel, seccomp

UID = 1000
_NOSUID_NODEV, _NOEXEC, _BIND, _RECURSIVE, _PRIVATE = 6, 8, 0x1000, 0x4000, 0x40000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_SLEEP = shutil.which("sleep") or "/bin/sleep"


def fork(plain_fork: Callable[[], int], as_init: bool) -> tuple[int, int]:
    """Fork into a new PID namespace. Returns the pids of the child (0 in it) and of its init.

    Killing the init ends everything in the namespace. It is a `sleep`, so that the large worker is
    copied once and the code under test is an ordinary process. A judge saves that, `as_init`.
    """
    seccomp.in_namespaces(sockets=not as_init)  # assembled once, here in the worker
    ours = os.open("/proc/self/ns/pid", os.O_RDONLY)
    kernel.call("unshare", kernel.CLONE_NEWPID)
    init = 0 if as_init else os.posix_spawn(_SLEEP, ["sleep", "2147483647"], {})
    pid = plain_fork()
    if pid:
        kernel.call("setns", ours, kernel.CLONE_NEWPID)
    os.close(ours)
    return pid, init or pid


def confine(limits: dict[str, int], visible: Sequence[str], as_root: bool, lean: bool) -> None:
    """Give this process its own namespaces, and take its privileges.

    `lean` is for a judge. It gets no sockets and no /dev/shm, which is cheaper than private ones.
    """
    if lean:
        kernel.call("unshare", kernel.CLONE_NEWNS)
    else:
        kernel.call("unshare", kernel.CLONE_NEWNS | kernel.CLONE_NEWNET | kernel.CLONE_NEWIPC)
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    _mount("none", "/", "", _RECURSIVE | _PRIVATE)
    for folder in ("/tmp",) if lean else ("/tmp", "/dev/shm"):
        _mount_scratch(folder, limits["disk_mb"], visible)
    _mount("proc", "/proc", "proc", _NOSUID_NODEV | _NOEXEC)
    if as_root:
        kernel.become_nobody()
    uid, gid = os.getuid(), os.getgid()
    kernel.call("unshare", kernel.CLONE_NEWUSER)
    kernel.write("/proc/self/setgroups", "deny")
    kernel.write("/proc/self/uid_map", f"{UID} {uid} 1")
    kernel.write("/proc/self/gid_map", f"{UID} {gid} 1")
    kernel.keep_capabilities(0)
    # Processes are counted within the new user namespace.
    kernel.set_limit(resource.RLIMIT_NPROC, limits["processes"])
    seccomp.install(seccomp.in_namespaces(sockets=not lean))


def _mount_scratch(folder: str, megabytes: int, visible: Sequence[str]) -> None:
    """Cover `folder` with an empty one, but keep showing a runtime inside it."""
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
