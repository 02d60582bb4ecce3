"""The seccomp filter of confined commands: a classic BPF program that refuses a few system calls.

Namespaces and read-only mounts leave some ways out. A unix socket with a path can be connected to on a
read-only mount, and so reaches D-Bus, Docker or an SSH agent. The kernel's keyrings belong to no namespace.
"""

import errno
import struct

#: For each CPU, its `AUDIT_ARCH` value and its column in `_CALLS`. Both are little-endian.
CPUS = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
#: None stands for a call that the CPU lacks.
_CALLS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "chmod": (90, None),
    "clone": (56, 220),
    "clone3": (435, 435),
    "creat": (85, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fcntl": (72, 25),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "perf_event_open": (298, 241),
    "request_key": (249, 218),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}
_FIRST_X32_CALL = 0x40000000

# These are Linux's values, which Python's modules would not give on another system.
_AF_INET, _AF_INET6, _AF_NETLINK, _NETLINK_ROUTE = 2, 10, 16, 0
_SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE_MASK = 1, 5, 0xF
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_CLONE_NEWUSER = 0x10000000
_S_ISUID, _O_CREAT_OR_TMPFILE = 0o4000, 0o100 | 0o20000000
_F_SETSIG, _SIGKILL, _SIGCONT = 10, 9, 18

_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06

Code = list[bytes]


def _instruction(operation: int, value: int, skip_if_not: int = 0) -> Code:
    return [struct.pack("<HBBI", operation, 0, skip_if_not, value)]


_ALLOW = _instruction(_RETURN, 0x7FFF0000)
_REFUSE = _instruction(_RETURN, 0x00050000 | errno.EPERM)
#: Programs take this answer for an old kernel, and use an older call.
_NO_SUCH_CALL = _instruction(_RETURN, 0x00050000 | errno.ENOSYS)
_LOAD_CALL, _LOAD_CPU = _instruction(_LOAD, 0), _instruction(_LOAD, 4)


def _argument(index: int, mask: int = 0xFFFFFFFF) -> Code:
    """Load an argument's lower 32 bits. The kernel ignores the upper ones in all that is tested here."""
    return _instruction(_LOAD, 16 + 8 * index) + _instruction(_AND, mask)


def _switch(load: Code, cases: dict[int, Code], otherwise: Code) -> Code:
    """Branch on a loaded value. Every branch must end by returning."""
    code = list(load)
    for value, branch in cases.items():
        code += _instruction(_JUMP_IF_EQUAL, value, len(branch)) + branch
    return code + otherwise


def _no_setuid(mode: int) -> Code:
    """Refuse a mode with which any user of the machine could run a file with the gateway's rights."""
    return _switch(_argument(mode, _S_ISUID), {0: _ALLOW}, _REFUSE)


def _no_setuid_if_creating(flags: int) -> Code:
    return _switch(_argument(flags, _O_CREAT_OR_TMPFILE), {0: _ALLOW}, _no_setuid(flags + 1))


def seccomp_filter(cpu: str) -> bytes:
    """Return the program for one of `CPUS`, in the form that `bwrap --seccomp` reads."""
    # Listing the network interfaces takes a routing socket.
    netlink = _switch(_argument(2), {_NETLINK_ROUTE: _ALLOW}, _REFUSE)
    # A new user namespace would give back the capabilities to mount.
    no_user_namespace = _switch(_argument(0, _CLONE_NEWUSER), {0: _ALLOW}, _REFUSE)
    # With these signals, a change to a file could wake a command that is paused.
    no_waking = _switch(_argument(2), {_SIGCONT: _REFUSE, _SIGKILL: _REFUSE}, _ALLOW)
    rules = {
        "socket": _switch(_argument(0), {_AF_INET: _ALLOW, _AF_INET6: _ALLOW, _AF_NETLINK: netlink}, _REFUSE),
        # One of a pair of datagram sockets can still send to any path.
        "socketpair": _switch(
            _argument(1, _SOCK_TYPE_MASK), {_SOCK_STREAM: _ALLOW, _SOCK_SEQPACKET: _ALLOW}, _REFUSE
        ),
        "ioctl": _switch(_argument(1), {_TIOCSTI: _REFUSE, _TIOCLINUX: _REFUSE}, _ALLOW),
        "fcntl": _switch(_argument(1), {_F_SETSIG: no_waking}, _ALLOW),
        "clone": no_user_namespace,
        "unshare": no_user_namespace,
        "open": _no_setuid_if_creating(1),
        "openat": _no_setuid_if_creating(2),
        **dict.fromkeys(("chmod", "fchmod", "creat", "mknod"), _no_setuid(1)),
        **dict.fromkeys(("fchmodat", "fchmodat2", "mknodat"), _no_setuid(2)),
        # A filter cannot see the arguments of these, nor the sockets that io_uring opens.
        **dict.fromkeys(("clone3", "openat2"), _NO_SUCH_CALL),
        **dict.fromkeys(("io_uring_setup", "io_uring_enter", "io_uring_register"), _NO_SUCH_CALL),
        **dict.fromkeys(("add_key", "keyctl", "request_key"), _REFUSE),
        **dict.fromkeys(("bpf", "perf_event_open", "userfaultfd"), _REFUSE),
    }
    audit_arch, column = CPUS[cpu]
    native = _switch(
        _LOAD_CALL + _instruction(_JUMP_IF_AT_LEAST, _FIRST_X32_CALL, 1) + _NO_SUCH_CALL,
        {number: rule for name, rule in rules.items() if (number := _CALLS[name][column])},
        _ALLOW,
    )
    # The 32-bit interfaces number their calls differently, so they are refused altogether.
    return b"".join(_switch(_LOAD_CPU, {audit_arch: native}, _NO_SUCH_CALL))
