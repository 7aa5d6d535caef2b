"""The bubblewrap command for a worker's jail: the system and the runtime, read-only."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from ..common.errors import SandboxError

_CAPABILITIES = (
    "SYS_ADMIN",
    "NET_ADMIN",
    "SETUID",
    "SETGID",
    "SETFCAP",
    "KILL",
    "SYS_PTRACE",
    "DAC_READ_SEARCH",
)
_ETC = {
    "/etc/passwd": "root:x:0:0::/tmp:/bin/sh\nsandbox:x:1000:1000::/tmp:/bin/sh\n",
    "/etc/group": "root:x:0:\nsandbox:x:1000:\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}


def is_host_root() -> bool:
    """Root in a container with remapped ids is an ordinary user to the kernel's limits."""
    with open("/proc/self/uid_map") as ranges:
        return os.geteuid() == 0 and ranges.read().split()[:2] == ["0", "0"]


def jail_command(
    visible: Sequence[str], hidden: Sequence[str], as_root: bool
) -> tuple[list[str], list[int]]:
    """Returns the command up to the program to run, and descriptors that it must inherit."""
    bubblewrap = shutil.which("bwrap")
    if bubblewrap is None:
        raise SandboxError("bubblewrap (bwrap) is not installed")
    command = [bubblewrap, "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"]
    command += ["--as-pid-1", "--hostname", "sandbox"]
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/tmp"]
    if not as_root:  # root needs real ids to give up; see `become_nobody`
        command += ["--unshare-user", "--uid", "0", "--gid", "0"]
    command += ["--cap-drop", "ALL"]
    for name in _CAPABILITIES:  # the worker needs these to confine each run, which keeps none
        command += ["--cap-add", f"CAP_{name}"]
    command += _mounts(visible, hidden)
    descriptors = []
    for path, text in _ETC.items():
        reader, writer = os.pipe()
        os.write(writer, text.encode())
        os.close(writer)
        descriptors.append(reader)
        command += ["--file", str(reader), path]
    return [*command, "--remount-ro", "/dev", "--remount-ro", "/", "--"], descriptors


def _mounts(visible: Sequence[str], hidden: Sequence[str]) -> list[str]:
    """The options that show the visible paths, and then cover the hidden ones inside them."""
    options = []
    # Folders that bubblewrap makes unasked are closed to other users.
    for folder in sorted({str(parent) for path in visible for parent in Path(path).parents}):
        options += ["--dir", folder]
    for path in visible:
        options += ["--ro-bind", path, path]
    for path in hidden:
        if os.path.isdir(path):
            options += ["--tmpfs", path, "--remount-ro", path]
        else:
            options += ["--ro-bind", os.devnull, path]
    return options
