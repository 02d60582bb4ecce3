"""Showing the model a project's instructions.

Those of the working folder go into the system prompt. Those of a subfolder go with the result of the first
call that visits it, so that the start of the request stays the same. The model can write most such files,
so none of them vouches for a URL.
"""

import os
import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from hermes_gateway.agent import project_files
from hermes_gateway.agent.models import ModelClients
from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.tools import files
from hermes_gateway.tools.base import Arguments, Tool, ToolContext
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.policy.path_rule import resolve, within
from hermes_gateway.tools.registry import Toolbox

#: By default the files may fill this share of the model's window, within these numbers of characters.
WINDOW_SHARE, MIN_CHARS, MAX_CHARS = 0.06, 20_000, 500_000
SUBFOLDER_CHARS = 8000
MAX_FILES_PER_CALL = 4
#: A turn with one of these could read the files in any case.
_READERS = ("read_file", "search_files", "terminal")
_VISITORS = (*_READERS, "write_file", "patch")
_MAX_PATHS_IN_COMMAND = 10
_HEADING = "The project in the working folder has these instructions. Follow them when you work on it."
#: What is installed or generated there is no part of the project.
_FOREIGN_FOLDERS = frozenset(("node_modules", "site-packages", ".git", ".venv", "venv"))


class ProjectContext:
    """Adds project files to the prompt and to results, for turns that can read files."""

    def __init__(
        self,
        settings: LiveSettings,
        models: ModelClients,
        toolbox_of: Callable[[Turn], Toolbox],
        calling_turn: Callable[[int], Turn | None],
    ) -> None:
        self._settings = settings
        self._models = models
        self._toolbox_of = toolbox_of
        self._calling_turn = calling_turn
        self._reader = project_files.ProjectFileReader(settings)

    def prompt_section(self, turn: Turn) -> str:
        if not (paths := self._in_prompt(turn)):
            return ""
        limit = max(self._limit(turn) // len(paths), 1)
        parts = [f"## {path}\n{text}" for path in paths if (text := self._reader.text(path, limit))]
        return self._settings.shown("\n\n".join((_HEADING, *parts))) if parts else ""

    def with_subfolder_files(self, tools: list[Tool]) -> list[Tool]:
        """Return the tools. Those that visit folders add the project files which they come across."""
        return [self._adding_files(tool) if tool.schema.name in _VISITORS else tool for tool in tools]

    def _may_see(self, turn: Turn) -> bool:
        return not turn.bare and not self._toolbox_of(turn).tools.keys().isdisjoint(_READERS)

    def _in_prompt(self, turn: Turn) -> list[str]:
        if not self._may_see(turn):
            return []
        if turn.root.has_person:
            return project_files.in_working_folder(str(turn.workdir or self._settings.now.workspace))
        # A run that nobody watches may be allowed everything, so it obeys no file that a chat could plant.
        return project_files.in_folder_of_job(str(turn.workdir)) if turn.workdir else []

    def _limit(self, turn: Turn) -> int:
        if configured := self._settings.now.context_file_max_chars:
            return configured
        model = turn.model or self._models.for_platform(turn.source.platform, turn.model_name)
        return min(max(int(4 * model.context_length * WINDOW_SHARE), MIN_CHARS), MAX_CHARS)

    def _adding_files(self, tool: Tool) -> Tool:
        async def run(arguments: Arguments, context: ToolContext) -> str:
            text = await tool.run(arguments, context)
            turn = self._calling_turn(context.turn_id)
            if turn and text.endswith("}") and (found := self._newly_found(turn, arguments, context)):
                return f"{text[:-1]},{result(instructions_for_these_folders=found)[1:]}"
            return text

        return replace(tool, run=run)

    def _newly_found(self, turn: Turn, arguments: Arguments, context: ToolContext) -> list[dict[str, str]]:
        # The result of a script's call never reaches the model.
        is_models_call = any(call.id == context.call_id for call in turn.session.open_calls()[1])
        if not (is_models_call and turn.root.has_person and self._may_see(turn)):
            return []
        folders = dict.fromkeys(_visited_folders(arguments, context))
        paths = [path for folder in folders for path in project_files.in_subfolder(folder)]
        unseen = [path for path in paths if not _was_shown(path, turn)][:MAX_FILES_PER_CALL]
        # Calls that run side by side cannot yet find each other's results in the history.
        turn.session.attached[_ADDED] = _step_of(turn), {*_added_in_this_step(turn), *unseen}
        texts = ((path, self._reader.text(path, SUBFOLDER_CHARS)) for path in unseen)
        return [{"project_file": path, "content": text} for path, text in texts if text]


_ADDED = "project files"


def _step_of(turn: Turn) -> tuple[int, int]:
    return turn.id, turn.model_calls


def _added_in_this_step(turn: Turn) -> set[str]:
    step, paths = turn.session.attached.get(_ADDED, (None, set()))
    return paths if step == _step_of(turn) else set()


def _was_shown(path: str, turn: Turn) -> bool:
    """Whether the model has the file before it. After a summary of the history it gets the file again."""
    mark = result(project_file=path)[:-1]
    return path in _added_in_this_step(turn) or any(
        message.role == "tool" and mark in (message.content or "") for message in turn.session.messages
    )


def _visited_folders(arguments: Arguments, context: ToolContext) -> Iterator[str]:
    """Yield the folders on the way to the call's paths, inside the working folder or a trusted one."""
    working = resolve(str(context.workdir or context.settings.workspace))
    tops = [working, *files.granted_paths("write", context)]
    for named in _paths_in(arguments):
        path = files.locate(named, context)
        if top := next((top for top in tops if within(path, top)), None):
            parts = path[len(top) :].split("/")
            for depth, name in enumerate(parts, 1):
                folder = top + "/".join(parts[:depth])
                if name in _FOREIGN_FOLDERS or not os.path.isdir(folder):
                    break
                if folder != working:
                    yield folder


def _paths_in(arguments: Arguments) -> list[str]:
    """Return the paths that a call names. In a command those are guessed, and a wrong guess does no harm."""
    start, path, command = (str(arguments.get(key) or "") for key in ("workdir", "path", "command"))
    words = re.findall(r"[^\s;&|<>()'\"=]+", command[:2000])
    pairs = zip(["", *words], words, strict=False)
    guessed = [word for before, word in pairs if before in ("cd", "-C", "ls") or "/" in word]
    # The tool has expanded a leading `~` likewise.
    paths = [it if it[0] == "~" else os.path.join(start, it) for it in guessed[:_MAX_PATHS_IN_COMMAND]]
    return [each for each in (start, path, *paths) if 0 < len(each) <= files.MAX_PATH and "\0" not in each]
