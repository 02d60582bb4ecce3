"""Finding what would never fire. Loading shows most of it; the rest needs the whole gateway in view."""

import ast
import contextlib
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from hermes_gateway.extensions.loaders.folders import BUILTIN
from hermes_gateway.extensions.loaders.sources import Sources
from hermes_gateway.hooks import catalog
from hermes_gateway.hooks.call import Subscription
from hermes_gateway.hooks.events import ToolEvent
from hermes_gateway.hooks.extension import Extension, ExtensionLoadError
from hermes_gateway.workbench.rehearsal import Rehearsal
from hermes_gateway.workbench.samples import did_you_mean

_UNKNOWN_EVENT = re.compile(r'(.+):(\d+)(: there is no event called "(.*?)".*)', re.DOTALL)
#: Reasons for being off that nobody chose.
_OFF_BY_OVERSIGHT = ("it is not in plugins.enabled", "it is in plugins.enabled, but", "it needs ")


class ExtensionFinding(NamedTuple):
    """One line in the report of `hermes hooks check`."""

    #: `problem`, or `note` for what is off on purpose.
    level: str
    kind: str
    name: str
    text: str


def findings(gateway: Rehearsal) -> list[ExtensionFinding]:
    """Return the problems of all loaded extensions, and a note for each that is switched off."""
    extensions = [entry.slot.extension for entry in gateway.core.extensions.entries.values()]
    found = [ExtensionFinding("problem", "hook", path.name, text) for path, text in _loose_files(gateway)]
    runs_boot_md = any(each.path == BUILTIN and not each.disabled for each in extensions)
    for each in extensions:
        if each.disabled:
            level = "problem" if each.disabled.startswith(_OFF_BY_OVERSIGHT) else "note"
            prefix = f"{gateway.settings.now.home.config}: " if each.kind == "plugin" else ""
            found.append(ExtensionFinding(level, each.kind, each.name, prefix + each.disabled))
            continue
        texts = [_misplaced_handle(each) or each.error, *each.problems]
        for subscription in each.subscriptions:
            texts += _dead_filters(gateway, each, subscription)
        if runs_boot_md and each.path != BUILTIN:
            texts += _second_boot_reader(each)
        found += [
            ExtensionFinding("problem", each.kind, each.name, _with_exact_line(it))
            for it in dict.fromkeys(texts)
            if it
        ]
    return [each._replace(text=gateway.settings.shown(each.text)) for each in found]


def _loose_files(gateway: Rehearsal) -> Iterator[tuple[Path, str]]:
    """Yield the handlers that lie directly in hooks/, where they are never loaded."""
    hooks = gateway.settings.now.home.hooks
    entries = gateway.core.extensions.entries.values()
    scripts = {path for entry in entries for path in entry.slot.extension.scripts}
    for path in sorted(hooks.glob("[!._]*.py")):
        if path.resolve() not in scripts and b"def handle" in path.read_bytes():
            yield (
                path,
                f"{path}: a hook is a folder. Move this to {hooks / 'NAME/handler.py'}, beside a HOOK.yaml.",
            )


def _dead_filters(gateway: Rehearsal, extension: Extension, subscription: Subscription) -> Iterator[str]:
    """Describe the commands, platforms and tools that a subscription names and that do not exist."""
    pattern, when = subscription.pattern, subscription.options.when
    if pattern.startswith("command:") and pattern != "command:*":
        commands = [name for each in gateway.chat.commands.all() for name in (each.name, *each.aliases)]
        typed = {form for name in commands for form in (name, name.replace("-", "_"))}
        if not any(catalog.matches(pattern, f"command:{name}") for name in typed):
            name = pattern.removeprefix("command:")
            cure = did_you_mean(name.lstrip("/"), commands) or " A plugin's `ctx.register_command` adds one."
            location = _location(extension, pattern)
            yield f'{location}: no command is called "{name}", so this never fires.{cure}'
    settings = gateway.settings.now
    platforms = [*settings.platforms]
    platforms += [name for name, it in settings.platform_traits.items() if it.headless or it.always_on]
    if when and when.platform and not any(_fit(glob.lower(), platforms) for glob in when.platform):
        cure = did_you_mean(when.platform[0], platforms) or f" These are: {', '.join(gateway.platforms)}."
        yield f"{_location(extension, when.platform[0])}: when.platform fits no platform that is on.{cure}"
    event = catalog.event_named(pattern)
    if event and not issubclass(event, ToolEvent):
        return
    tools = [*gateway.core.tools.all()]
    for entry in gateway.core.extensions.entries.values():
        tools += entry.slot.extension.provided_names.get("tools", ())
    dead = [("when.tool", glob) for glob in (when.tool if when else ()) if not _fit(glob, tools)]
    if subscription.matcher and not any(map(subscription.matcher, tools)):
        dead.append(("the matcher", subscription.matcher_text))
    for what, written in dead:
        # The tools of MCP servers are known only once those run.
        if not ("mcp" in written and settings.mcp_servers):
            cure = did_you_mean(written, tools) or f" The tools are: {', '.join(sorted(set(tools)))}."
            yield f'{_location(extension, written)}: {what} "{written}" fits no tool.{cure}'


def _fit(glob: str, names: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for name in names)


def _second_boot_reader(extension: Extension) -> Iterator[str]:
    if not any(catalog.matches(each.pattern, "gateway:startup") for each in extension.subscriptions):
        return
    for path, tree in _trees(extension):
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and re.fullmatch(r"(\S*/)?BOOT\.md", str(node.value)):
                yield (
                    f"{path}:{node.lineno}: this reads BOOT.md, and so does the built-in boot-md, so it runs "
                    "twice. Remove this one, or run `hermes config set gateway.boot_md false`."
                )
                return


def _misplaced_handle(extension: Extension) -> str:
    """For a hook without `handle`, point to the function that was probably meant, or return ""."""
    if not extension.error.startswith("no 'handle' function found"):
        return ""
    for path, tree in _trees(extension):
        defined = [it for it in ast.walk(tree) if isinstance(it, ast.FunctionDef | ast.AsyncFunctionDef)]
        likely = sorted(defined, key=lambda it: (it.name != "handle", "handle" not in it.name.lower()))
        if likely and path == Path(extension.path, "handler.py"):
            function = likely[0]
            location = f"{path}:{function.lineno}"
            if function.name == "handle" and function not in tree.body:
                return f"{location}: `handle` is inside a class, function or `if`. Move it to the top level."
            if function in tree.body and ("handle" in function.name.lower() or len(defined) == 1):
                return (
                    f"{location}: there is no function called `handle`. Rename `{function.name}` to `handle`."
                )
    return ""


def _sources(extension: Extension) -> dict[Path, bytes]:
    folder = Path(extension.path)
    with contextlib.suppress(ExtensionLoadError, OSError):
        return {folder / name: source for name, source in Sources(folder).files.items()}
    return {}


def _trees(extension: Extension) -> Iterator[tuple[Path, ast.Module]]:
    for path, source in _sources(extension).items():
        if not path.name.startswith("test_"):
            with contextlib.suppress(SyntaxError, ValueError):
                yield path, ast.parse(source)


def _location(extension: Extension, written: str) -> str:
    """Return `file:line` of the first line in the manifest, or else in the code, that holds `written`."""
    own = Path(extension.path)
    for path in [own] if own.is_file() else [*sorted(own.glob("*.y*ml")), *_sources(extension)]:
        if line := _line_of(path, written):
            return f"{path}:{line}"
    return extension.path


def _with_exact_line(text: str) -> str:
    """Point an error about an unknown event at its own line. A loader names only the list's first line."""
    if match := _UNKNOWN_EVENT.fullmatch(text):
        path, start, rest, name = match.groups()
        return f"{path}:{_line_of(Path(path), name, int(start)) or start}{rest}"
    return text


def _line_of(path: Path, written: str, start: int = 1) -> int:
    word = re.compile(rf"(?<![\w-]){re.escape(written)}(?![\w-])")
    with contextlib.suppress(OSError):
        for number, line in enumerate(path.read_text(errors="replace").split("\n"), 1):
            if number >= start and word.search(line) and not line.lstrip().startswith(("#", "description:")):
                return number
    return 0
