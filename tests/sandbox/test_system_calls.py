"""The seccomp filter: what it refuses, and that ordinary programs do not mind."""

import errno
import platform
import shlex
import struct
import sys

import pytest

from hermes_gateway.tools.sandbox.seccomp import seccomp_filter

KEYCTL = {"x86_64": 250, "aarch64": 219}.get(platform.machine())
PRELUDE = """
import ctypes, fcntl, os, signal, socket, termios
def call(*arguments):
    if ctypes.CDLL(None, use_errno=True).syscall(*arguments) < 0:
        raise OSError(ctypes.get_errno(), "refused")
"""


def python(source):
    return shlex.join((sys.executable, "-c", source))


@pytest.mark.real
@pytest.mark.parametrize(
    "line",
    [
        python(PRELUDE + "socket.socket(socket.AF_UNIX)"),
        python(PRELUDE + "socket.socketpair(type=socket.SOCK_DGRAM)"),
        python(PRELUDE + "socket.socketpair(type=socket.SOCK_RAW)"),
        python(PRELUDE + "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15)"),
        python(PRELUDE + f"call({KEYCTL}, 0, -1, 1)"),
        python(PRELUDE + "fcntl.fcntl(os.pipe()[0], fcntl.F_SETSIG, signal.SIGCONT)"),
        "unshare --user true",
        "touch a; chmod u+s a",
        python(PRELUDE + "os.open('b', os.O_CREAT, 0o4755)"),
        python(PRELUDE + "os.fchmod(os.open('c', os.O_CREAT), 0o4755)"),
        python(PRELUDE + "os.mknod(str(os.urandom(4).hex()), 0o104755)"),
    ],
    ids=[
        "unix",
        "datagram pair",
        "raw pair",
        "uevent",
        "keyring",
        "waking signal",
        "user namespace",
        "chmod setuid",
        "open setuid",
        "fchmod setuid",
        "mknod setuid",
    ],
)
async def test_refused_calls(box, line):
    box.outside(line)
    finished = await box.inside(line)
    assert "PermissionError" in finished.stdout or "not permitted" in finished.stdout


@pytest.mark.real
async def test_ordinary_programs_work(box):
    source = """
import asyncio, getpass, multiprocessing, os, pty, socket, sqlite3, threading
async def main():
    server = await asyncio.start_server(lambda reader, writer: writer.write(b"hi"), "localhost", 0)
    reader, _ = await asyncio.open_connection(*server.sockets[0].getsockname()[:2])
    assert await reader.read(2) == b"hi"
    await (await asyncio.create_subprocess_exec("true")).wait()
asyncio.run(main())
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(abs, [-1]) == [1]
sqlite3.connect("a.db").execute("pragma journal_mode=wal")
pty.openpty(), getpass.getuser(), socket.if_nameindex()
"""
    await box.output(python(source))
    await box.output(f"{sys.executable} -m venv --without-pip venv && venv/bin/python -V")
    assert await box.output("timeout 5 cat <(echo a) - <<< b > /dev/stderr") == "a\nb\n"


def verdict(cpu, arch, number, *arguments):
    """Run the filter as the kernel does, and return the error number, or 0 if the call is allowed."""
    data = struct.pack("<II8x6Q", number, arch, *arguments, *[0] * (6 - len(arguments)))
    program, at, value = list(struct.iter_unpack("<HBBI", seccomp_filter(cpu))), 0, 0
    while True:
        operation, if_true, if_false, constant = program[at]
        at += 1
        if operation == 0x06:
            return constant & 0xFFFF
        if operation == 0x20:
            (value,) = struct.unpack_from("<I", data, constant)
        elif operation == 0x54:
            value &= constant
        else:
            at += if_true if {0x15: value == constant, 0x35: value >= constant}[operation] else if_false


@pytest.mark.parametrize(
    ("cpu", "arch", "socket", "ioctl", "clone"),
    [("x86_64", 0xC000003E, 41, 16, 56), ("aarch64", 0xC00000B7, 198, 29, 220)],
)
def test_calls_that_not_every_machine_can_make(cpu, arch, socket, ioctl, clone):
    unix, inet, vsock, tiocsti, io_uring_setup, i386 = 1, 2, 40, 0x5412, 425, 0x40000003
    assert verdict(cpu, arch, socket, inet) == verdict(cpu, arch, ioctl, 0, 0x5401) == 0
    assert verdict(cpu, arch, clone, 17) == 0
    assert verdict(cpu, arch, socket, vsock) == verdict(cpu, arch, socket, 1 << 32 | unix) == errno.EPERM
    assert verdict(cpu, arch, ioctl, 0, 1 << 32 | tiocsti) == errno.EPERM
    assert verdict(cpu, arch, clone, 0x10000000 | 17) == errno.EPERM
    assert verdict(cpu, arch, io_uring_setup) == errno.ENOSYS
    assert verdict(cpu, arch, 0x40000000 | socket, inet) == verdict(cpu, i386, 1) == errno.ENOSYS
