"""Running a job's script, which is a file in the home folder's scripts/."""

import os
import re
import sys
from pathlib import Path

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.cron.job import Job, RunFailed
from hermes_gateway.hooks.missing_imports import cure_for_script
from hermes_gateway.system.child_process import run_child
from hermes_gateway.tools.builtin.terminal import command_environment

_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'$")


def script_command(path: Path) -> tuple[str, str]:
    """Return the interpreter and the script. Anything but a shell script is run by the gateway's Python."""
    return "bash" if path.suffix.lower() in (".sh", ".bash") else sys.executable, str(path)


async def run_script(job: Job, live: LiveSettings) -> str:
    """Return what the script printed. Raises `RunFailed` unless it exits with 0 in time."""
    settings = live.now
    try:
        path = job.script_path(settings.home)
        finished = await run_child(
            script_command(path),
            env=_environment(settings),
            cwd=job.working_folder(settings) or path.parent,
            timeout=(timeout := settings.cron.script_timeout_seconds),
            max_bytes=settings.tool_output.max_bytes,
        )
    except (ValueError, OSError) as error:
        raise RunFailed(str(error)) from None
    if finished.timed_out:
        raise RunFailed(f"{job.script} was killed after {timeout:g} s (cron.script_timeout_seconds).")
    if finished.code:
        printed = live.shown(finished.stderr.strip() or finished.stdout.strip())
        if missing := _MISSING_MODULE.search(printed):
            printed += cure_for_script(missing[1])
        raise RunFailed(f"{job.script} exited with {finished.code}. {printed[-1000:]}".strip())
    return finished.stdout.strip()


def _environment(settings: Settings) -> dict[str, str]:
    environment = command_environment(settings)
    folders = (str(Path(__file__).with_name("script_site")), environment.get("PYTHONPATH"))
    return environment | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
