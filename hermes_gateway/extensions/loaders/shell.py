"""Shell hooks: a program that reads an event on standard input and may print a verdict."""

import asyncio
import hashlib
import os
import re
import shlex
import shutil
from pathlib import Path

import msgspec
import structlog

from hermes_gateway import outside_json
from hermes_gateway.config.paths import Home
from hermes_gateway.extensions import child_causes
from hermes_gateway.extensions.loaders.config_entry import ConfigEntry, DeclaredHook, hook_input
from hermes_gateway.hooks import CAUSE_VARIABLE, catalog
from hermes_gateway.hooks.call import Call, Unavailable, on_gateway_loop
from hermes_gateway.hooks.effects import Effect, UnknownReturn
from hermes_gateway.hooks.events import Event
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.hooks.options import Options
from hermes_gateway.hooks.registry import LoopCut
from hermes_gateway.system.child_process import Finished, run_child
from hermes_gateway.system.python_imports import safe_import_variables

log = structlog.get_logger("hermes.hooks")

DEFAULT_TIMEOUT = 60.0
MAX_TIMEOUT = 300.0
#: The limit is for each hook, so that one that hangs does not hold up the others.
MAX_CONCURRENT = 8
MAX_OUTPUT = 4 << 20
BLOCKING_EXIT = 2
#: The hooks that this process descends from, since one may run `hermes chat`, which runs them all.
ANCESTORS_VARIABLE = "HERMES_SHELL_HOOKS"

_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|php|lua)[\d.]*|(ba|da|z|k|fi)?sh|node|deno|bun|uv|env")
_SUFFIXES = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".lua")
_INLINE_CODE = re.compile(r"-[a-z]*[cm]|-e|--eval")
_OPERATORS = ("|", "||", "&&", ";", ">", ">>", "<", "2>&1")


class ShellOptions(Options, frozen=True, kw_only=True):
    command: str
    name: str = ""
    description: str = ""
    matcher: str = ""


def read_shell_hook(entry: ConfigEntry, event: str) -> DeclaredHook:
    """Make an extension of one entry that is listed under `event`."""
    command, name = entry.text("command"), entry.text("name")
    # The id and the name are stored, and a variable may have put bytes into the command that are not UTF-8.
    shown = outside_json.fix_surrogates(command)
    identity = name or f"{entry.text('matcher')} {shown}".strip()
    hook = Extension(kind="shell", id=f"{event} {identity}", name=name or shown or event)
    entry.written = entry.written | {"timeout": _timeout(entry, hook)}
    if (options := entry.read(ShellOptions, hook, event)) is None:
        return hook, None
    hook.description = options.description
    try:
        program = _Program(options.command, entry.settings.home, hook.id)
    except ValueError as error:
        hook.error = f"{entry.location}: the command cannot be split into words ({error}). Check its quotes."
        return hook, None
    hook.scripts = program.files()
    # This is not an error, so that the hook works from the moment that the file is there.
    if problem := program.problem():
        hook.problems.append(f"{entry.location}: {problem}")
    unquoted = options.command.split()
    if operator := next((word for word in program.argv if word in _OPERATORS and word in unquoted), None):
        cure = "Write `sh -c '...'`, or move it into a script."
        hook.problems.append(
            f"{entry.location}: no shell runs this, so {operator} is a plain argument. {cure}"
        )
    return hook, on_gateway_loop(program.run)


def _timeout(entry: ConfigEntry, hook: Extension) -> float:
    written = entry.text("timeout")
    seconds = float(written) if re.fullmatch(r"\d+(\.\d*)?", written) else 0
    used = min(seconds, MAX_TIMEOUT) if seconds >= 1 else DEFAULT_TIMEOUT
    if written and used != seconds:
        hook.problems.append(
            f"{entry.location}: timeout must be a number from 1 to {MAX_TIMEOUT:g}, so {used:g} s is used."
        )
    return used


class _Program:
    """The command of one shell hook: checks its files, runs it, and reads its verdict."""

    def __init__(self, command: str, home: Home, identity: str) -> None:
        if "\0" in command:
            raise ValueError("it holds a null character")
        self.argv = [os.path.expanduser(word) for word in shlex.split(command)]
        self._home = home
        self._mark = hashlib.sha256(identity.encode()).hexdigest()[:12]
        self._concurrency = asyncio.Semaphore(MAX_CONCURRENT)
        self._script = _script_in(self.argv)

    def files(self) -> list[Path]:
        """Return the program and every script that the command names, inside `sh -c` too."""
        words = [os.path.expanduser(word) for each in self.argv[1:] for word in (each, *each.split())]
        named = [word for word in words if word.endswith(_SUFFIXES) or os.access(word, os.X_OK)]
        program = shutil.which(self.argv[0]) or (self.argv[0] if "/" in self.argv[0] else "")
        found = (program, self._script, *filter(os.path.isfile, named))
        return list(dict.fromkeys(Path(os.path.realpath(name)) for name in found if name))

    def problem(self) -> str:
        """Say why the command cannot work, if the files show that. Otherwise return nothing."""
        program = self.argv[0]
        if shutil.which(program):
            missing = "" if os.path.exists(self._script) else self._script
        elif "/" not in program:
            return f"there is no program called {program} on the PATH. Install it, or give its full path."
        elif os.path.isfile(program):
            return f"{program} is not executable. Run `chmod +x` on it."
        else:
            missing = program
        return f"{os.path.abspath(missing)} is missing. Create it, or mend the path." if missing else ""

    async def run(self, call: Call) -> object:
        ancestors = os.environ.get(ANCESTORS_VARIABLE, "")
        if self._mark in ancestors:
            raise LoopCut("a loop was cut: this hook started the `hermes` command that would run it again")
        async with self._concurrency:
            event = hook_input(call.name, call.begin(), call.scope.session_id, self._home.profile)
            ours = {
                "HERMES_HOME": str(self._home.root),
                ANCESTORS_VARIABLE: f"{ancestors} {self._mark}".strip(),
                CAUSE_VARIABLE: child_causes.current_chain_text(),
                # It starts where the gateway did, which for `hermes chat` is often a trusted folder.
                **safe_import_variables(" ".join(self.argv)),
            }
            try:
                # The dispatcher cancels it at its timeout, which kills all that it started.
                finished = await run_child(
                    self.argv,
                    env=os.environ | ours,
                    timeout=None,
                    stdin=outside_json.encode(event) + b"\n",
                    max_bytes=MAX_OUTPUT,
                )
            except OSError as error:
                cure = "Its first line must name an interpreter, as `#!/bin/sh` does, and end without a CR."
                raise Unavailable(
                    self.problem() or f"{self.argv[0]} cannot be started: {error.strerror}. {cure}"
                ) from None
        return self._verdict(call, finished)

    def _verdict(self, call: Call, finished: Finished) -> object:
        """Turn the exit status and output into what a Python handler would have returned or raised."""
        # A hook that only observes may print whatever it likes.
        event = catalog.event_named(call.name) if call.needs_result else None
        stderr = finished.stderr.strip()
        if not finished.code:
            if stderr:
                log.info(stderr[-2000:])
            return _parse(finished.stdout) if event else None
        # Interpreters exit with 2 as well, when their script is missing or cannot be parsed.
        problem = self.problem()
        never_ran = problem or re.match(r"\S+: (-c: )?(line )?\d+: ([Ss]yntax error|unexpected EOF)", stderr)
        detail = f": {stderr[-400:]}" if stderr else ""
        failure = Unavailable(problem or f"it exited with {finished.code}{detail}")
        if never_ran or event is None:
            raise failure
        verdict, effect = _read_despite_failure(event, finished.stdout)
        if finished.code == BLOCKING_EXIT and (event.kind == "decide" or event.can_block):
            reason = (effect.message if effect else "") or stderr[:400] or "Blocked by shell hook."
            return {"action": "block", "message": reason}
        closed = call.subscription.options.fail_closed
        is_strict = event.fails_closed_on == "anything" if closed is None else closed
        if effect is None or (is_strict and effect.action != "block"):
            raise failure
        log.warning(f"[hooks] The output for '{call.name}' is used although {failure}")
        return verdict


def _script_in(argv: list[str]) -> str:
    """Return the file that an interpreter is told to run, if the command is of that form."""
    if _INTERPRETER.fullmatch(os.path.basename(argv[0])):
        for word in argv[1:]:
            # To a shell, -e is no code but the order to stop at the first failure.
            is_code = _INLINE_CODE.fullmatch(word) and not (word == "-e" and argv[0].endswith("sh"))
            if is_code or "://" in word:
                break
            if word.endswith(_SUFFIXES) or ("/" in word and "=" not in word and not os.path.isdir(word)):
                return word
    return ""


def _parse(output: str) -> object:
    if not (output := output.lstrip("\ufeff").strip()):
        return None
    try:
        verdict = outside_json.decode(output)
    except msgspec.DecodeError:
        raise Unavailable(
            "its output is not JSON. Print one JSON object or nothing, and send notes to standard error."
        ) from None
    if isinstance(verdict, dict) and "block" in (verdict.get("action"), verdict.get("decision")):
        verdict["message"] = verdict.get("message") or verdict.get("reason") or "Blocked by shell hook."
    return verdict


def _read_despite_failure(event: type[Event], output: str) -> tuple[object, Effect | None]:
    """Return the verdict that a failed program printed, and its effect, if it printed a valid one."""
    try:
        verdict = _parse(output)
        return verdict, None if verdict is None else event.read(verdict)
    except (Unavailable, UnknownReturn):
        return None, None
