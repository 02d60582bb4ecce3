"""A network namespace that holds only a loopback interface, on which the gateway listens.

No process keeps it alive. A helper makes it, hands over its descriptors and a listening socket, and ends.
"""

import contextlib
import os
import socket

from msgspec import Struct

from hermes_gateway.system.child_process import BARE_PYTHON, Child
from hermes_gateway.tools.sandbox.bubblewrap import system_program

#: It lies above the ports that the kernel hands out, and no common server uses it.
PROXY_PORT = 61080
_HELPER_SECONDS = 30
#: It imports only built-in modules, because `socket` alone would double its time.
_HELPER = f"""
import _socket, _struct, posix, sys
listener = _socket.socket()
listener.bind(("0.0.0.0", {PROXY_PORT}))
listener.listen()
spaces = [posix.open("/proc/self/ns/" + kind, posix.O_RDONLY) for kind in ("user", "net")]
rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _struct.pack("3i", listener.fileno(), *spaces))
_socket.socket(fileno=int(sys.argv[1])).sendmsg([b"."], [rights])
"""


class Namespace(Struct, frozen=True):
    """The descriptors of a network namespace, and of the user namespace that owns it."""

    #: It accepts connections to `PROXY_PORT` on every loopback address in the namespace.
    listener: socket.socket
    user: int
    net: int
    nsenter: str

    @property
    def argv(self) -> tuple[str, ...]:
        """What to put before a command to run it in the namespace."""
        # nsenter opens and closes these itself, so that the command inherits no descriptor.
        own = f"/proc/{os.getpid()}/fd"
        return self.nsenter, f"--user={own}/{self.user}", f"--net={own}/{self.net}", "--preserve-credentials"

    def close(self) -> None:
        self.listener.close()
        os.close(self.user)
        os.close(self.net)


async def create_namespace() -> Namespace:
    """Make a new namespace. Raises `OSError` if this machine does not allow that."""
    bwrap, nsenter = _find("bwrap", "bubblewrap"), _find("nsenter", "util-linux")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        isolate = (bwrap, "--unshare-user", "--unshare-net", "--ro-bind", "/", "/")
        helper = (*BARE_PYTHON, "-c", _HELPER, str(theirs.fileno()))
        child = Child((*isolate, *helper), env={}, cwd="/", pass_fds=[theirs.fileno()], merge_stderr=True)
        finished = await child.wait(_HELPER_SECONDS)
        ours.setblocking(False)
        descriptors: list[int] = []
        with contextlib.suppress(BlockingIOError):
            descriptors = socket.recv_fds(ours, 1, 3)[1]
    if len(descriptors) != 3:
        for descriptor in descriptors:
            os.close(descriptor)
        cause = finished.stdout.strip() or f"its helper ended with code {finished.code} and handed over none"
        raise OSError(f"The sandbox's network could not be made: {cause}. Run `hermes doctor`.")
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    listener, user, net = descriptors
    return Namespace(socket.socket(fileno=listener), user, net, nsenter)


def _find(program: str, package: str) -> str:
    if found := system_program(program):
        return found
    raise FileNotFoundError(f"The sandbox needs {program}. Install the package {package}.")
