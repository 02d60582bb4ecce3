"""The checks of `hermes doctor` that need no network. Each finding says how to fix the problem."""

import asyncio
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.env_file import EnvFile
from hermes_gateway.config.loader import inherited_environment
from hermes_gateway.config.paths import Home
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.text_file import read_text
from hermes_gateway.cron import overview
from hermes_gateway.cron.jobs_file import read_entries
from hermes_gateway.platforms.registry import CHAT_SERVICES
from hermes_gateway.service.health import confinement
from hermes_gateway.service.systemd.unit import SystemdUnit, lingering_advice
from hermes_gateway.store.search import transcript_search
from hermes_gateway.store.sqlite import integrity
from hermes_gateway.store.sqlite.failures import unwritable
from hermes_gateway.system.health import Finding
from hermes_gateway.tools.sandbox.probe import probe

_LOW_DISK = 100 << 20


def check_files(settings: Settings) -> Iterator[Finding]:
    home = settings.home
    if not home.root.is_dir():
        yield Finding("warning", "files", f"There is no {home.root} yet. `hermes setup` makes it.")
        return
    if not os.access(home.root, os.W_OK):
        yield Finding("problem", "files", str(unwritable(home.database)))
        return
    config = read_text(home.config, missing_ok=True)
    memory = settings.memory.sqlite.file(home.root)
    private = [home.env, home.database, memory, home.root / transcript_search.FILE]
    if Secrets(settings).mask(config) != config:
        private.append(home.config)
    for path in private:
        if _mode(path) & 0o044:
            yield Finding(
                "problem", "files", f"Others may read {path}. Run `chmod 600 {_shell_quoted(path)}`."
            )
    for path in (
        home.root,
        home.config,
        home.env,
        home.hooks,
        home.plugins,
        home.jobs,
        home.root / "scripts",
    ):
        if _mode(path) & 0o002:
            text = f"Anyone may change {path}, and so run code as you. Run `chmod o-w {_shell_quoted(path)}`."
            yield Finding("problem", "files", text)
    if (free := shutil.disk_usage(home.root).free) < _LOW_DISK:
        yield Finding("problem", "files", f"Only {free >> 20} MiB of the disk are free. Make room.")
    for path in (home.database, memory):
        if problem := integrity.examine(path, with_indexes=True):
            yield Finding("problem", "files", str(problem))


def check_access(settings: Settings) -> Iterator[Finding]:
    if not settings.platforms:
        yield Finding(
            "warning", "platforms", "None is set up, so only the fake one runs. Run `hermes setup`."
        )
    for name, platform in settings.platforms.items():
        variable = f"{name.upper()}_ALLOWED_USERS"
        if name not in CHAT_SERVICES:
            continue
        if platform.allow_all_users or "*" in platform.allowed_users:
            yield Finding(
                "warning", name, f"Anyone may use the agent and its tools. List people in {variable}."
            )
        elif not (platform.allowed_users or platform.allowed_roles or platform.group_allowed_chats):
            yield Finding("warning", name, f"Only paired users are served. Put your id in {variable}.")
    if settings.platforms and not any(each.home_channel for each in settings.platforms.values()):
        yield Finding("warning", "platforms", "Reports have no home channel. Send /sethome in a chat.")


def check_jobs(settings: Settings) -> Iterator[Finding]:
    try:
        jobs = overview.describe(settings, read_entries(settings.home.jobs))
    except ConfigError as error:
        yield Finding("problem", "cron", str(error))
        return
    for job in filter(overview.is_current, jobs):
        if "note" in job:
            yield Finding("warning", "cron", f'The job "{job["name"]}": {job["note"]}')
    for job in filter(overview.has_failed, jobs):
        if job["state"] == "invalid":
            yield Finding("problem", "cron", job["last_error"])
        else:
            yield Finding(
                "warning", "cron", f'The last run of "{job["name"]}" failed. See `hermes cron list`.'
            )


def has_systemd() -> bool:
    """Whether systemd is running. An image may hold `systemctl` though nothing runs systemd."""
    runtime = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    return os.path.isdir("/run/systemd/system") or os.path.isdir(f"{runtime}/systemd")


def check_service(settings: Settings) -> Iterator[Finding]:
    unit = SystemdUnit(settings.home)
    if not unit.installed and not has_systemd():
        yield Finding("ok", "service", "There is no systemd here, so something else must start the gateway.")
        return
    if not unit.installed:
        text = "Not installed, so nothing starts the gateway at boot. Run `hermes gateway install`."
        if unit.is_foreign_or_edited:
            text = f"{unit.path} is another program's. `hermes gateway install` offers to replace it."
        yield Finding("warning", "service", text)
        return
    again = "Run `hermes gateway install` again."
    if not os.path.exists(unit.python):
        yield Finding("problem", "service", f"The unit runs {unit.python}, which is gone. {again}")
    elif Path(unit.python).parent != Path(sys.executable).parent:
        yield Finding("warning", "service", f"The unit runs another installation, {unit.python}. {again}")
    state = unit.state()
    if not state:
        yield Finding(
            "problem", "service", "Your user's systemd cannot be reached. Log in directly or by ssh."
        )
    elif state["UnitFileState"] != "enabled":
        yield Finding("warning", "service", f"It does not start at boot. {again}")
    if state.get("ActiveState") in ("failed", "activating"):
        text = (
            f"It failed to start. See `journalctl --user-unit {unit.name} -e`, then `hermes gateway start`."
        )
        yield Finding("problem", "service", text)
    for advice in filter(None, (lingering_advice(), shell_only_advice(settings))):
        yield Finding("warning", "service", advice)
    folders = dict.fromkeys(folder for folder in os.get_exec_path() if os.path.isabs(folder))
    if missing := [each for each in folders if each not in unit.search_path and os.path.isdir(each)]:
        yield Finding(
            "warning", "PATH", f"The service does not find programs in {', '.join(missing)}. {again}"
        )


def check_confinement(settings: Settings, *, is_running: bool) -> Finding:
    """Without a sandbox commands ask, which is safe. So it is a warning, and no problem."""
    if is_running:
        found, caveat = confinement.of_running_gateway(settings.home), ""
    else:
        found = asyncio.run(confinement.examine(settings, probe))
        caveat = " (Tried from this shell. `hermes gateway status` shows it for a running gateway.)"
    text = f"Confinement is {confinement.in_words(found).removesuffix('.')}."
    return Finding("ok" if found["on"] else "warning", "sandbox", text + caveat)


def check_checkpoints(settings: Settings) -> Iterator[Finding]:
    if not settings.checkpoints.enabled:
        yield Finding(
            "warning", "checkpoints", "`checkpoints.enabled` is false, so /rollback undoes nothing."
        )
    elif not shutil.which("git", path=settings.environment.get("PATH")):
        text = "Git is not on PATH. /rollback restores files without it, but may not restore lost commits."
        yield Finding("warning", "checkpoints", f"{text} Install your system's package git.")


def check_path() -> Iterator[Finding]:
    ours, found = Path(sys.executable).with_name("hermes"), shutil.which("hermes")
    if not ours.exists():
        return
    if not found:
        yield Finding("warning", "PATH", f"`hermes` is not on it. Add {ours.parent}.")
    elif not ours.samefile(found):
        yield Finding(
            "warning", "PATH", f"`hermes` is {found}, another installation. Put {ours.parent} first."
        )


def shell_only_advice(settings: Settings) -> str:
    """Warn of variables that the gateway needs and a service would not inherit, or return ""."""
    in_file, config = _variables_in_file(settings.home), read_text(settings.home.config, missing_ok=True)
    prefixes = tuple(f"{name.upper()}_" for name in (*settings.platforms, "gateway"))
    names = [
        name
        for name, value in inherited_environment().items()
        if value
        and name not in in_file
        and (
            name.startswith(prefixes)
            or name.upper().endswith(("_API_KEY", "HTTPS_PROXY"))
            or f"${{{name}}}" in config
        )
        and name not in ("HOME", "USER", "PATH", "HERMES_HOME")
    ]
    if not names:
        return ""
    return f"The service will not see this shell's {', '.join(names)}. Put what it needs in .env."


def _variables_in_file(home: Home) -> dict[str, str]:
    return EnvFile(home.env, read_text(home.env, missing_ok=True), {}).values


def _mode(path: Path) -> int:
    return path.stat().st_mode if path.exists() else 0


def _shell_quoted(path: Path) -> str:
    return shlex.quote(str(path))
