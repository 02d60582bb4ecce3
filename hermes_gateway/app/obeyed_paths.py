"""Collecting the instructions that may lie outside the home folder, so that no tool changes them unasked."""

import contextlib
import os
from pathlib import Path

from hermes_gateway.app.on_demand.skills import Skills
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings

#: A job is told to follow these files of its `workdir`.
_JOB_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md")


class ObeyedPaths:
    """Lists the skills' folders, the instructions of jobs, and a project's plugins. They need not exist."""

    def __init__(self, settings: LiveSettings, skills: Skills) -> None:
        self._settings = settings
        self._skills = skills
        self._jobs_version: object = None
        self._of_jobs: list[Path] = []

    def __call__(self) -> list[Path]:
        now = self._settings.now
        paths = [*self._skills.paths(), *self._job_instructions(now)]
        if now.is_set("HERMES_ENABLE_PROJECT_PLUGINS"):
            paths.append(Path.cwd() / ".hermes" / "plugins")
        return paths

    def _job_instructions(self, settings: Settings) -> list[Path]:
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
                folders = (
                    settings.workspace / os.path.expanduser(it)
                    for it in sorted(workdirs)
                    if it and "\0" not in it
                )
                self._of_jobs = [folder / name for folder in folders for name in _JOB_INSTRUCTIONS]
        return self._of_jobs
