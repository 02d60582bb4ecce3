"""Finding and reading a project's instructions for agents: AGENTS.md and its relatives."""

import os
from collections.abc import Sequence

import structlog

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.tools import files
from hermes_gateway.tools.base import PolicyContext, ToolError
from hermes_gateway.tools.policy.path_rule import PRIVATE, entries, resolve, within

log = structlog.get_logger("hermes.agent")

_OWN_NAMES = (".hermes.md", "HERMES.md")
_COMMON_NAMES = ("AGENTS.md", "agents.md", "CLAUDE.md", "claude.md")
#: A job follows only these, since in its working folder no tool changes or creates them unasked.
_PROTECTED_NAMES = ("AGENTS.md", "CLAUDE.md")
MAX_CURSOR_RULES = 50
_CACHED_FILES = 64


def in_working_folder(folder: str) -> list[str]:
    """Return the paths of the first kind of project file that the folder has."""
    for above in _up_to_git_root(folder):
        if found := _first_of(above, _OWN_NAMES):
            return found
    return _first_of(folder, _COMMON_NAMES) or _cursor_rules(folder)


def in_subfolder(folder: str) -> list[str]:
    return _first_of(folder, (*_OWN_NAMES, *_COMMON_NAMES, ".cursorrules"))


def in_folder_of_job(folder: str) -> list[str]:
    # Beside an AGENTS.md, even an empty one, CLAUDE.md is not protected.
    return [path for name in _PROTECTED_NAMES if os.path.isfile(path := f"{folder}/{name}")][:1]


def _up_to_git_root(folder: str) -> list[str]:
    """Return the folder and those above it in its repository, or only the folder if it is in none."""
    folders = [folder]
    while not os.access(f"{folders[-1]}/.git", os.F_OK):
        if (above := os.path.dirname(folders[-1])) == folders[-1]:
            return [folder]
        folders.append(above)
    return folders


def _first_of(folder: str, names: Sequence[str]) -> list[str]:
    for name in names:
        # This runs in every turn, and `access` finds a missing file fastest.
        if os.access(path := f"{folder}/{name}", os.F_OK) and _has_content(path):
            return [path]
    return []


def _has_content(path: str) -> bool:
    """An empty file must not hide one of the next kind."""
    try:
        return os.path.isfile(path) and os.path.getsize(path) > 0
    except OSError:
        return False


def _cursor_rules(folder: str) -> list[str]:
    rules = sorted(entry.path for entry in entries(f"{folder}/.cursor/rules") if entry.name.endswith(".mdc"))
    return [*_first_of(folder, (".cursorrules",)), *rules[:MAX_CURSOR_RULES]]


class ProjectFileReader:
    """Reads project files, each again only when it or the settings have changed."""

    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._read_with = settings.now
        self._cache: dict[tuple[str, int], tuple[object, str]] = {}

    def text(self, path: str, limit: int) -> str:
        """Return about `limit` characters of the file, or a line that says why it is left out."""
        try:
            status = os.stat(path)
        except OSError:
            return ""
        if self._read_with is not self._settings.now or len(self._cache) > _CACHED_FILES:
            self._read_with, self._cache = self._settings.now, {}
        version = (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)
        cached = self._cache.get((path, limit))
        if cached is None or cached[0] != version:
            try:
                text = self._checked_text(path, limit)
            except ToolError as error:
                log.warning(f"A project file is not used: {error}")
                text = f"[Not loaded: {error} Tell the user if it matters.]"
            cached = self._cache[path, limit] = (version, text)
        return cached[1]

    def _checked_text(self, path: str, limit: int) -> str:
        # Its patterns take a while to compile, which a gateway without project files is spared.
        from hermes_gateway.tools.injection import suspected_injection

        start, end = self._start_and_end(path, 4 * limit)  # A character has up to 4 bytes.
        if b"\0" in start:
            raise ToolError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
        # It is masked first, so that the cut cannot leave half of a secret.
        text = self._settings.shown((start + end).decode("utf-8-sig", errors="replace"))
        text = text.replace("\r\n", "\n").rstrip()
        if len(text) > limit:
            gap = f"[The middle is left out. The whole text is in {path}.]"
            text = f"{text[: limit * 7 // 10]}\n{gap}\n{text[len(text) - limit // 5 :]}"
        if found := suspected_injection(text):
            raise ToolError(f"{path} {found}, as an attack on the agent would. Reword that line.")
        return text.lstrip("\n")

    def _start_and_end(self, path: str, size: int) -> tuple[bytes, bytes]:
        """Return up to `size` bytes from each end. Raises `ToolError` for what the model must not see."""
        settings, real = self._settings.now, resolve(path)
        rule = files.rule_for(PolicyContext(settings=settings))
        # The model or a cloned repository may have made the link, and no hook sees this reading.
        if reason := rule.reading(real):
            raise ToolError(f"{path} leads to a file that {reason}.")
        if not (within(real, resolve(os.path.dirname(path))) or real.lower().endswith((".md", ".mdc"))):
            raise ToolError(f"{path} is a link to a file elsewhere that is not Markdown.")
        with files.explained(path), files.open_ordinary(real, settings.home, path) as file:
            status = os.fstat(file.fileno())
            if (status.st_dev, status.st_ino) in rule.secret_identities():
                raise ToolError(f"{path} leads to a file that {PRIVATE}.")
            start = file.read(size)
            file.seek(max(len(start), status.st_size - size))
            return start, file.read(size)
