"""Private files in which a server leaves its token, for its user's clients on the same machine.

A file names the server's listening socket by its inode, and counts only while the kernel lists that
socket. So a killed server's file, or another machine's in a shared home, is never taken for that
of whoever has the port now.
"""

import contextlib
import json
import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from .cache import cache_folder
from .listening import is_loopback, url_of

_PREFIX = "murphy-server-"
_LISTENING = "0A"  # a socket's state in /proc/net/tcp
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


@dataclass(frozen=True)
class LocalServer:
    """What a token file holds."""

    url: str
    token: str = field(repr=False)
    inode: int
    machine: str

    def is_listening(self) -> bool:
        """Whether the socket that it was written for is still open here."""
        table = "/proc/net/tcp6" if "[" in self.url else "/proc/net/tcp"
        with contextlib.suppress(OSError), open(table) as rows:
            next(rows)  # the heading
            for row in rows:
                _, _, _, state, _, _, _, user, _, inode, *_ = row.split()
                if state != _LISTENING:  # those that listen come first
                    break
                if (int(user), int(inode)) == (os.geteuid(), self.inode):
                    return True
        return False


@contextlib.contextmanager
def published(listener: socket.socket, token: str) -> Iterator[None]:
    """Within this, `find_server` finds the token. The files of ended servers are removed first."""
    machine = _this_machine()
    for path, other in _own_files():
        if other.machine == machine and not other.is_listening():
            _remove(path)
    server = LocalServer(url_of(listener), token, os.fstat(listener.fileno()).st_ino, machine)
    with contextlib.ExitStack() as cleanup:
        for folder in _folders():
            with contextlib.suppress(OSError):  # as in a read-only home
                folder.mkdir(parents=True, exist_ok=True)
                descriptor, name = tempfile.mkstemp(".json", _PREFIX, folder)
                cleanup.callback(_remove, Path(name))
                with open(descriptor, "w") as file:
                    if _is_private(descriptor):  # some file systems ignore modes
                        json.dump(asdict(server), file)
        yield


def find_server(url: str) -> LocalServer | None:
    """This user's server that listens at a loopback URL, if it left its token.

    Connect to the result's own `url`: `localhost` means two addresses, and anyone may have the
    other.
    """
    wanted = urlsplit(url)
    if wanted.scheme != "http" or not is_loopback(wanted.hostname or "") or wanted.path:
        return None
    hosts = ("127.0.0.1", "::1") if wanted.hostname == "localhost" else (wanted.hostname,)
    for _, server in _own_files():
        address = urlsplit(server.url)
        is_there = address.hostname in hosts and address.port == (wanted.port or 80)
        if is_there and server.is_listening():
            return server
    return None


def make_stdout_private() -> bool:
    """If output goes to a file, close that to other users. False if they can still read it."""
    try:
        mode = os.fstat(1).st_mode
        if stat.S_ISREG(mode) and mode & _OTHERS:
            os.fchmod(1, mode & stat.S_IRWXU)
            return _is_private(1)
    except OSError:
        return False
    return True


def _folders() -> list[Path]:
    """Two, as either may be read-only, be cleaned out, or be another one for the client."""
    folders = []
    with contextlib.suppress(RuntimeError):  # there is no home
        folders.append(cache_folder() / "servers")
    with contextlib.suppress(FileNotFoundError):  # there is no temporary folder
        folders.append(Path(tempfile.gettempdir()))
    return folders


def _own_files() -> Iterator[tuple[Path, LocalServer]]:
    """The token files that only this user can have written. Others may plant theirs in /tmp."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            for path in folder.glob(f"{_PREFIX}*.json"):
                if server := _read(path):
                    yield path, server


def _read(path: Path) -> LocalServer | None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        if not _is_private(descriptor):
            return None
        return LocalServer(**json.loads(os.read(descriptor, 4096)))
    except (OSError, ValueError, TypeError):  # damaged, or still being written
        return None
    finally:
        os.close(descriptor)


def _is_private(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    return status.st_uid == os.geteuid() and not status.st_mode & _OTHERS


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _this_machine() -> str:
    """Its name and its network namespace: a container has a loopback of its own."""
    try:
        network = os.readlink("/proc/self/ns/net")
    except OSError:
        network = ""
    return f"{socket.gethostname()} {network}"
