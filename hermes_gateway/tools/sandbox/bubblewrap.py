"""Starting a program under bubblewrap. The probe and real commands share this, and differ in their mounts."""

import contextlib
import errno
import os
import shlex
import stat
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Self

from hermes_gateway.system.child_process import Child
from hermes_gateway.tools.program import Program
from hermes_gateway.tools.sandbox.seccomp import seccomp_filter

#: PATH is not searched, since it may name a folder that the model has written to.
SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin")

#: The lines that the sandbox's first process writes to standard error.
STARTED, LEFT_PROCESSES = "sandbox: started", "sandbox: left processes"
#: The sandbox's first process. It is given its script later, so a sandbox can be made before its command.
_SHELL = ("/bin/sh", "-c", ". /proc/self/fd/0", "sandbox")
# When process 1 exits, the kernel ends all the others before bwrap can see that. Those that are just
# finishing, such as the `tee` of `> >(tee log)`, get a moment. The braces keep half a script from running.
_SCRIPT = f"""{{{{ cd -P {{folder}} || exit
echo {STARTED} >&2
unset OLDPWD; {{exports}}
(exec {{command}} 2>&1 </dev/null)
code=$?
kill -0 -1 && sleep 0.05 && kill -0 -1 && echo {LEFT_PROCESSES} >&2
exit $code; }}}}"""
_MAX_COPIED_BYTES = 1 << 16
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--as-pid-1"),
    *("--cap-drop", "ALL", "--die-with-parent", "--new-session"),
)


def system_program(name: str) -> str | None:
    """Return the path of a program from the system's packages, or None if it is not installed."""
    paths = (f"{folder}/{name}" for folder in SYSTEM_FOLDERS)
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def script_for(program: Program) -> bytes:
    """Return the script that runs a program, which gets no input, in a sandbox. Raises `OSError`."""
    # bwrap itself runs unconfined, so variables such as LD_LIBRARY_PATH must apply only after it.
    # With `command`, a variable that the shell will not set is no fatal error.
    exports = "".join(
        f"command export {shlex.quote(f'{name}={value}')}; " for name, value in program.env.items()
    )
    folder, command = shlex.quote(program.cwd or "/"), shlex.join(program.argv)
    if "\0" in (script := _SCRIPT.format(folder=folder, exports=exports, command=command)):
        raise OSError(errno.EINVAL, "The command or a variable holds a NUL character")
    return os.fsencode(script)


class Bubblewrap(contextlib.ExitStack):
    """The options for one run of bwrap. Leaving its `with` block closes the descriptors that they name."""

    def __init__(self) -> None:
        super().__init__()
        self._options: list[str] = []
        self._descriptors: list[int] = []

    def __enter__(self) -> Self:
        return self

    def add(self, *options: str) -> None:
        self._options += options

    def add_system(self) -> None:
        """Add /dev with only the harmless devices, and /proc with only the sandbox's processes."""
        # Root owns the kernel's settings in /proc, and needs no capability to write most of them.
        self.add("--dev", "/dev", "--proc", "/proc", "--remount-ro", "/proc")

    def bind(self, source: str, target: str, *, writable: bool) -> None:
        """Mount a resolved path. Raises `OSError` if a link has taken the place of any part of it."""
        descriptor = os.open(source, os.O_PATH | os.O_NOFOLLOW)
        number = self._keep(descriptor)
        if os.readlink(f"/proc/self/fd/{number}") != source or stat.S_ISLNK(os.fstat(descriptor).st_mode):
            raise OSError(errno.ELOOP, "A link has taken its place", source)
        self.add("--bind-fd" if writable else "--ro-bind-fd", number, target)

    def show_entry(self, path: str) -> None:
        """Put a path that no command can swap into a tmpfs that will be made read-only, if it still exists.

        A small file is copied. That is quicker than a mount, and cannot fail because it has been replaced.
        """
        with contextlib.suppress(FileNotFoundError, PermissionError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_COPIED_BYTES:
                content = self._keep(os.open(path, os.O_RDONLY))
                self.add("--perms", f"{status.st_mode & 0o777:04o}", "--file", content, path)
            else:
                self.add("--ro-bind-try", path, path)

    def show_copy(self, path: str, content: bytes) -> None:
        """Cover a file with a read-only one that has this content."""
        self.add("--ro-bind-data", self._in_memory(content), path)

    def hand_on(self, descriptors: Sequence[int]) -> None:
        """Let the program inherit descriptors, which stay the caller's to close."""
        self._descriptors += descriptors

    def start(self, program: Program, enter_network: Sequence[str]) -> Child:
        """Start the program, after the command line that enters its network namespace."""
        return self.start_script(script_for(program), enter_network, program.max_bytes)

    def start_script(
        self, script: bytes | Future[bytes], enter_network: Sequence[str], max_bytes: int
    ) -> Child:
        """Start a sandbox that runs a result of `script_for`, and waits for it if need be.

        Both streams of the program go to the child's `stdout`. The child's `stderr` has bwrap's own errors,
        and the lines `STARTED` and `LEFT_PROCESSES`. Call this on the loop's thread: the sandbox dies with
        the thread that started it.
        """
        if not (bwrap := system_program("bwrap")):
            raise FileNotFoundError(errno.ENOENT, "bubblewrap is no longer installed")
        self.add(*_ISOLATION, "--seccomp", self._in_memory(seccomp_filter(os.uname().machine)))
        if any("\0" in option for option in self._options):
            raise OSError(errno.EINVAL, "A path holds a NUL character")
        options = self._in_memory(os.fsencode("\0".join(self._options) + "\0"))
        argv = (*enter_network, bwrap, "--args", options, "--", *_SHELL)
        return Child(argv, env={}, cwd="/", stdin=script, max_bytes=max_bytes, pass_fds=self._descriptors)

    def _keep(self, descriptor: int) -> str:
        self.callback(os.close, descriptor)
        self._descriptors.append(descriptor)
        return str(descriptor)

    def _in_memory(self, content: bytes) -> str:
        number = self._keep(descriptor := os.memfd_create("bwrap"))
        os.pwrite(descriptor, content, 0)
        return number
