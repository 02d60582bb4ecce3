"""The systemd user unit of one home folder."""

import os
import pwd
import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

from hermes_gateway.config.paths import Home, shipped_folder

#: The start of the first line. The checksum tells a unit as we wrote it from one that was edited since.
_MARK = "# hermes-gateway unit, checksum "


class SystemdError(Exception):
    """Something could not be done with systemd. The text says what failed and what to do."""


class SystemdUnit:
    """Renders a home folder's unit file, reads the installed one, and runs `systemctl` on it."""

    def __init__(self, home: Home) -> None:
        self.home = home
        profile = home.profile
        if profile == "custom" or not re.fullmatch(r"[\w-]+", profile, re.ASCII):
            profile = f"{zlib.crc32(os.fsencode(home.root)):08x}"
        self.name = "hermes-gateway" if profile == "default" else f"hermes-gateway-{profile}"
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.path = config / "systemd" / "user" / f"{self.name}.service"

    def render(self) -> str:
        # A relative entry would mean another folder once systemd sets the working directory.
        folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
        values = {
            "UNIT": self.name,
            "PROFILE": self.name.removeprefix("hermes-gateway").removeprefix("-") or "default",
            "PYTHON": _quoted(sys.executable),
            "HOME": _quoted(f"HERMES_HOME={self.home.root}"),
            "PATH": _quoted("PATH=" + ":".join(dict.fromkeys([*folders, str(Path(sys.executable).parent)]))),
        }
        template = (shipped_folder("systemd") / "hermes-gateway.service").read_text()
        return _marked(re.sub(r"@([A-Z]+)@", lambda name: values[name[1]], template))

    @property
    def text(self) -> str:
        return self.path.read_text(errors="replace") if self.path.is_file() else ""

    @property
    def installed(self) -> bool:
        """Whether the unit file is one that we wrote. hermes-agent uses the same name for its own."""
        return self.text.startswith(_MARK)

    @property
    def is_foreign_or_edited(self) -> bool:
        """Whether there is a unit file that we did not write, or that has been edited since."""
        return os.path.lexists(self.path) and self.text != _marked(self.text.partition("\n")[2])

    @property
    def search_path(self) -> list[str]:
        found = re.search(r'(?m)^Environment="PATH=(.*)"$', self.text)
        return _unquoted(found[1]).split(":") if found else []

    @property
    def python(self) -> str:
        found = re.search(r'(?m)^ExecStart="(.*)" -P', self.text)
        return _unquoted(found[1]) if found else ""

    def state(self) -> dict[str, str]:
        """Return the unit's properties, or none if it is not installed or systemd is unreachable."""
        if not self.installed:
            return {}
        try:
            shown = self.control("show", "--property=ActiveState,UnitFileState,ExecMainStatus,MainPID")
        except SystemdError:
            return {}
        return dict(line.partition("=")[::2] for line in shown.splitlines())

    def control(self, *arguments: str) -> str:
        return systemctl(*arguments, f"{self.name}.service")


def systemctl(*arguments: str) -> str:
    if not shutil.which("systemctl"):
        raise SystemdError("This machine has no systemd. Start the gateway with `hermes gateway run`.")
    # `su` and `sudo -i` leave it unset even though the user's manager is running.
    environment = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    done = subprocess.run(
        ["systemctl", "--user", *arguments], capture_output=True, text=True, env=environment
    )
    if done.returncode == 0:
        return done.stdout
    if "connect to" in done.stderr:
        raise SystemdError(
            f"Your user's systemd cannot be reached ({done.stderr.strip()}). Log in directly or over ssh, "
            "or have root run `loginctl enable-linger YOUR_NAME`. `hermes gateway run` needs no systemd."
        )
    raise SystemdError(f"`systemctl --user {' '.join(arguments)}` failed: {done.stderr.strip()}")


def lingering_advice() -> str:
    """Say how to make the user's services outlive their login, or return "" if they already do."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    if Path("/var/lib/systemd/linger", user).exists():
        return ""
    return (
        "Lingering is off, so the service stops when you log out and does not start at boot. "
        f"Run `loginctl enable-linger {user}`."
    )


def _marked(body: str) -> str:
    return f"{_MARK}{zlib.crc32(body.encode(errors='replace')):08x}\n{body}"


def _quoted(text: str) -> str:
    if not text.isprintable():
        raise SystemdError(f"A unit cannot hold the control character in {text!r}. Rename that folder.")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)|%(%)", lambda found: found[1] or found[2], text)
