"""System-call filters, assembled as classic BPF for x86-64 and AArch64."""

import ctypes
import errno
import functools
import os
import socket
import struct
from collections.abc import Sequence

from . import kernel

# name: (x86-64, AArch64)
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217), "bpf": (321, 280), "chmod": (90, None), "chown": (92, None),
    "clone": (56, 220), "clone3": (435, 435), "fchmod": (91, 52), "fchmodat": (268, 53),
    "fchmodat2": (452, 452), "fchown": (93, 55), "fchownat": (260, 54), "fcntl": (72, 25),
    "file_setattr": (469, 469), "fremovexattr": (199, 16), "fsetxattr": (190, 7),
    "futimesat": (261, None), "io_uring_setup": (425, 425), "ioctl": (16, 29),
    "ioprio_set": (251, 30), "keyctl": (250, 219), "kill": (62, 129), "lchown": (94, None),
    "lremovexattr": (198, 15), "lsetxattr": (189, 6), "memfd_create": (319, 279),
    "memfd_secret": (447, 447), "mq_open": (240, 180), "mq_unlink": (241, 181), "msgctl": (71, 187),
    "msgget": (68, 186), "msgrcv": (70, 188), "msgsnd": (69, 189), "open": (2, None),
    "open_by_handle_at": (304, 265), "openat": (257, 56), "openat2": (437, 437),
    "perf_event_open": (298, 241), "pidfd_send_signal": (424, 424), "prlimit64": (302, 261),
    "ptrace": (101, 117), "removexattr": (197, 14), "removexattrat": (466, 466),
    "request_key": (249, 218), "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240),
    "sched_setaffinity": (203, 122), "sched_setattr": (314, 274), "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119), "semctl": (66, 191), "semget": (64, 190), "semop": (65, 193),
    "semtimedop": (220, 192), "setns": (308, 268), "setpgid": (109, 154), "setpriority": (141, 140),
    "setsid": (112, 157), "setxattr": (188, 5), "setxattrat": (463, 463), "shmat": (30, 196),
    "shmctl": (31, 195), "shmget": (29, 194), "socket": (41, 198), "socketpair": (53, 199),
    "tgkill": (234, 131), "tkill": (200, 130), "truncate": (76, 45), "unshare": (272, 97),
    "userfaultfd": (323, 282), "utime": (132, None), "utimensat": (280, 88), "utimes": (235, None),
}  # fmt: skip
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_LOAD, _AND, _JUMP_EQUAL, _JUMP_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ERRNO, _KILL = 0x7FFF0000, 0x50000, 0x80000000
_DENY = _ERRNO | errno.EPERM
_WORD = 0xFFFFFFFF

# Ways to hold memory that no limit counts, to enter other namespaces, or to reach little-used
# kernel code.
_ALWAYS_ABSENT = """add_key bpf clone3 io_uring_setup keyctl memfd_create memfd_secret mq_open
    mq_unlink msgctl msgget msgrcv msgsnd open_by_handle_at perf_event_open ptrace request_key
    semctl semget semop semtimedop setns shmat shmctl shmget unshare userfaultfd"""
# Landlock does not cover file metadata, and a run is found by its process group. These calls
# succeed and do nothing, so that `shutil.copy` and `start_new_session` still work.
_IGNORED_ON_HOST = """chmod chown fchmod fchmodat fchmodat2 fchown fchownat file_setattr
    fremovexattr fsetxattr futimesat ioprio_set lchown lremovexattr lsetxattr removexattr
    removexattrat sched_setaffinity sched_setattr sched_setparam sched_setscheduler setpgid
    setpriority setsid setxattr setxattrat utime utimensat utimes"""
_F_SETOWN, _F_SETOWN_EX = 8, 15
_FIOSETOWN, _SIOCSPGRP, _FS_IOC_SETFLAGS = 0x8901, 0x8902, 0x40086602


class _Filter:
    """A filter being built. It starts with the rules that every level has."""

    def __init__(self) -> None:
        machine = os.uname().machine
        if machine not in _ARCHITECTURES:
            raise OSError(f"no system-call filter for {machine}")
        self._column, architecture = _ARCHITECTURES[machine]
        self._program = [
            (_LOAD, 0, 0, 4),
            (_JUMP_EQUAL, 1, 0, architecture),
            (_RETURN, 0, 0, _KILL),
            (_LOAD, 0, 0, 0),
        ]
        self._program += [(_JUMP_AT_LEAST, 0, 1, 0x40000000), (_RETURN, 0, 0, _KILL)]  # the x32 ABI
        self.answer(_ALWAYS_ABSENT, _ERRNO | errno.ENOSYS)
        self.check("clone", 0, [0], mask=kernel.CLONE_NEWUSER)

    def answer(self, names: str, action: int) -> None:
        """Answer these calls with `action`, in place of making them."""
        for name in names.split():
            self._when(name, [(_RETURN, 0, 0, action)])

    def check(
        self, name: str, argument: int, values: Sequence[int], mask: int = _WORD, allow: bool = True
    ) -> None:
        """Allow the call only if its masked argument is among `values`; without `allow`, if not."""
        body = [(_LOAD, 0, 0, 16 + 8 * argument), (_AND, 0, 0, mask)]
        body += [
            (_JUMP_EQUAL, len(values) - index, 0, value & _WORD)
            for index, value in enumerate(values)
        ]
        actions = (_DENY, _ALLOW) if allow else (_ALLOW, _DENY)
        self._when(name, body + [(_RETURN, 0, 0, action) for action in actions])

    def _when(self, name: str, body: list[tuple[int, int, int, int]]) -> None:
        number = _NUMBERS[name][self._column]
        if number is not None:
            self._program += [(_JUMP_EQUAL, 0, len(body), number), *body]

    def assemble(self) -> bytes:
        """The program, which allows whatever no rule has matched."""
        return b"".join(
            struct.pack("HBBI", *line) for line in [*self._program, (_RETURN, 0, 0, _ALLOW)]
        )


def install(program: bytes) -> None:
    """Put this process, and all that it starts, under a filter for good."""
    address = ctypes.cast(program, ctypes.c_void_p).value  # pyright: ignore[reportArgumentType]
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    kernel.prctl(kernel.PR_SET_SECCOMP, 2, struct.pack("HP", len(program) // 8, address))


@functools.cache
def in_namespaces(sockets: bool) -> bytes:
    """The filter of the `namespaces` level. `sockets` needs a private network namespace."""
    rules = _Filter()
    families = [socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK]
    rules.check("socket", 0, families if sockets else [])
    return rules.assemble()


def on_host(landlock_abi: int) -> bytes:
    """Close what Landlock of this version leaves open."""
    rules = _Filter()
    rules.answer(_IGNORED_ON_HOST, _ERRNO)
    rules.answer("socket", _DENY)
    # A datagram pair could send to any named socket.
    rules.check("socketpair", 1, [socket.SOCK_STREAM], mask=0xF)
    rules.check("prlimit64", 0, [0])
    rules.check("ioctl", 1, [_FIOSETOWN, _SIOCSPGRP, _FS_IOC_SETFLAGS], allow=False)
    if landlock_abi < 3:
        rules.answer("truncate openat2", _ERRNO | errno.ENOSYS)
        for name, argument in (("open", 1), ("openat", 2)):
            rules.check(
                name, argument, [os.O_TRUNC, os.O_TRUNC | 3], mask=os.O_TRUNC | 3, allow=False
            )
    if landlock_abi < 6:
        rules.answer("pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo tkill", _DENY)
        rules.check("kill", 0, [0, os.getpid(), -os.getpid()])
        rules.check("tgkill", 0, [os.getpid()])
        rules.check("fcntl", 1, [_F_SETOWN, _F_SETOWN_EX], allow=False)
    return rules.assemble()
