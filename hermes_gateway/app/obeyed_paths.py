"""Collecting the instructions that may lie outside the home folder, so that no tool changes them unasked."""

import contextlib
import os
from pathlib import Path

from hermes_gateway.app.on_demand.skills import Skills
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings


class ObeyedPaths:
    """Lists the skills' folders, the instructions of jobs, and a project's plugins. They need not exist."""

    def __init__(self, settings: LiveSettings, skills: Skills) -> None:
        self._settings = settings
        self._skills = skills
        self._jobs_version: object = None
        self._workdirs: list[Path] = []

    def __call__(self) -> list[Path]:
        now = self._settings.now
        paths = self._skills.paths()
        for folder in self._job_workdirs(now):
            paths.append(folder / "AGENTS.md")
            # A job follows CLAUDE.md only in its place. Beside it, it is often a link, which no mount holds.
            if not os.path.isfile(folder / "AGENTS.md"):
                paths.append(folder / "CLAUDE.md")
        if now.is_set("HERMES_ENABLE_PROJECT_PLUGINS"):
            paths.append(Path.cwd() / ".hermes" / "plugins")
        return paths

    def _job_workdirs(self, settings: Settings) -> list[Path]:
        """The jobs are read again only when their file changes. While it is broken, the last list holds."""
        try:
            status = settings.home.jobs.stat()
        except OSError:
            return []
        version = (status.st_ino, status.st_ctime_ns, status.st_size, settings.workspace)
        if version != self._jobs_version:
            # A home without jobs is spared these modules.
            from hermes_gateway.cron.jobs_file import read_entries

            self._jobs_version = version
            with contextlib.suppress(ConfigError):
                workdirs = {str(entry.get("workdir") or "") for entry in read_entries(settings.home.jobs)}
                usable = sorted(each for each in workdirs if each and "\0" not in each)
                self._workdirs = [settings.workspace / os.path.expanduser(each) for each in usable]
        return self._workdirs
