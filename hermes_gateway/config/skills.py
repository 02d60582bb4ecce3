"""The `skills` section of config.yaml."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from hermes_gateway.config.amounts import Seconds
from hermes_gateway.config.paths import Home

#: Beside a SKILL.md, these folders hold its supporting files. A SKILL.md inside them is not a skill.
MATERIAL_FOLDERS = ("references", "templates", "assets", "scripts")
SKIPPED_FOLDERS = {
    *(".archive", ".hub", ".git", ".github", "node_modules", "site-packages", "venv", ".venv"),
    *("__pycache__", ".tox", ".nox", ".pytest_cache", ".mypy_cache", ".ruff_cache"),
}


class SkillSettings(Struct, frozen=True):
    """Where skills are found, which are switched off, and what is filled into their text."""

    disabled: tuple[str, ...] = ()
    #: The skills that are off on each chat platform, in addition to `disabled`.
    platform_disabled: dict[str, tuple[str, ...]] = {}
    #: Searched after `skills/`. A relative path starts at the home folder.
    external_dirs: tuple[str, ...] = ()
    template_vars: bool = True
    inline_shell: bool = False
    inline_shell_timeout: Seconds = 10
    #: Refuse to save a text of the model's that looks like a prompt injection.
    guard_agent_created: bool = False
    #: Refuse to change a skill where questions are switched off. Elsewhere each change asks in any case.
    write_approval: bool = False
    #: Values for the settings that skills declare in their headers.
    config: dict[str, Any] = {}

    def folders(self, home: Home) -> list[Path]:
        """Return the folders that hold skills, in the order in which they are searched."""
        external = (os.path.expanduser(os.path.expandvars(each.strip())) for each in self.external_dirs)
        return [home.root / "skills", *(home.root / each for each in external)]
