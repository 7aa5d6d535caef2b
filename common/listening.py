"""The listening socket of a server of ours."""

import errno
import ipaddress
import socket

from .errors import InputError


def listen(host: str, port: int) -> socket.socket:
    """A socket that listens at this address. Port 0 takes any free one."""
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, not {port}")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            remedy = "choose another with --port, or any free one with --port 0"
            raise InputError(f"port {port} is in use; {remedy}") from None
        raise InputError(f"cannot listen on {host}:{port} ({error.strerror})") from None
    # Without this, each small reply waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    """The URL at which a listening socket is reached."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(host: str) -> bool:
    """Whether this name or address always means the machine that it is used on."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
