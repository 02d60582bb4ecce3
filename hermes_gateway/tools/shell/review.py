"""Decide whether a line may run unconfined and unasked: only if every command and redirection in it may."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence

from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, PolicyContext
from hermes_gateway.tools.policy.path_rule import BELONGS_TO_GIT, resolve, within
from hermes_gateway.tools.policy.repositories import is_obeyed_by_git, repository_risk
from hermes_gateway.tools.sandbox.git.outside import destination_concern
from hermes_gateway.tools.shell import prefixes
from hermes_gateway.tools.shell.effects import git_call
from hermes_gateway.tools.shell.forms import Usage, known_usage, program_name
from hermes_gateway.tools.shell.outline import Step
from hermes_gateway.tools.shell.syntax import Command, Redirect, read_steps
from hermes_gateway.tools.shell.table import HOST_FORMS, Access
from hermes_gateway.tools.shell.words import UNKNOWN, FolderLister, NotUnderstood, Word

MAX_FOLDERS = 8
_SINKS = ("/dev/null", "/dev/stdout", "/dev/stderr")
#: Options by which git and go run a command of the caller's choice.
_RUNS_A_COMMAND = re.compile(r"--(upl|rece|exe|config)|-(tool)?exec")
#: A `cd` that comes first, and is no part of a pipeline.
_LEADING_CD = re.compile(r"""\s*cd +("[\w ~/.$-]+"|'[\w ~/.-]+'|[\w~/.$-]+) *(&&|;|\n)""")

Concerns = Iterator[Concern | None]


def asks_about_everything(context: PolicyContext) -> bool:
    approvals = context.settings.approvals
    return approvals.mode == "manual" and not approvals.trust_read_only


class Line:
    """A command line, judged as if there were no sandbox. `folder` is the resolved working folder."""

    def __init__(self, command: str, folder: str, context: PolicyContext) -> None:
        self._command, self._folder, self._context = command, folder, context
        is_workspace = folder == files.rule_for(context).workspace
        #: The whole line, as a question shows it.
        self.action = command if is_workspace else f"cd {shlex.quote(folder)}\n{command}"
        variables = {
            "HOME": files.user_home(context.settings),
            "HERMES_HOME": str(context.settings.home.root),
        }
        self._steps: list[Command | Redirect] = []
        self._obstacle: NotUnderstood | None = None
        try:
            self._steps = read_steps(command, variables)
        except NotUnderstood as obstacle:
            self._obstacle = obstacle
        self._commands = [step.words for step in self._steps if isinstance(step, Command)]

    def refusal(self) -> Concern | None:
        """Return the standing refusal that the line meets, if any."""
        parsed = None if self._obstacle else [[word.text for word in words] for words in self._commands]
        if pattern := prefixes.refusing_pattern(self._command, parsed, self._context.settings.approvals.deny):
            return Concern(self.action, f"it matches {pattern!r} in approvals.deny", forbidden=True)
        return None

    def needs_host(self) -> bool:
        """Whether it has a command with a standing approval, or a read-only one that looks at the host."""
        return any(
            usage.name in HOST_FORMS
            if (usage := known_usage(words))
            else granted_prefix(words, self._context)
            for words in self._commands
        )

    def concern(self) -> Concern | None:
        """Return why the line needs approval, or None. This may look at many files."""
        only_reads = all(map(known_usage, self._commands))
        review, obstacle = _Review(self._context, only_reads), self._obstacle
        try:
            concerns = [found for step, folders in self._walk() for found in review.step(step, folders)]
        except NotUnderstood as error:
            obstacle = error
        if obstacle:
            return Concern(self.action, f"its effect cannot be checked, as it has {obstacle}")
        return files.join_concerns(self.action, concerns)

    def possible_steps(self) -> list[Step]:
        """Return each step in each folder in which it may run, or nothing if the line is not understood."""
        try:
            return [
                Step(tuple(step.words), folder)
                if isinstance(step, Command)
                else Step((), folder, **{"writes" if step.writes else "reads": (step.target,)})
                for step, folders in self._walk()
                for folder in folders
            ]
        except NotUnderstood:
            return []

    def _walk(self) -> Iterator[tuple[Command | Redirect, list[str]]]:
        """Yield each step but `cd`, with the folders in which it may run."""
        folders = {self._folder}
        for step in self._steps:
            if isinstance(step, Redirect) or step.words[0] != Word("cd"):
                yield step, sorted(folders)
                continue
            target, *more = step.words[1:] or [Word(files.user_home(self._context.settings))]
            if more or not target.is_literal or target.text.startswith("-"):
                raise NotUnderstood("a cd that cannot be followed")
            paths = [os.path.join(folder, target.text) for folder in folders]
            # Bash takes `..` by the letter first, and through links if that fails.
            reached = {*map(os.path.normpath, paths), *map(resolve, paths)}
            # Any other `cd` may fail, be skipped or end with its subshell, so the old folders stay possible.
            is_sure = step is self._steps[0] and _LEADING_CD.match(self._command)
            can_enter = all(os.access(f"{path}/.", os.X_OK) for path in paths)
            folders = reached if is_sure and can_enter else folders | reached
            if len(folders) > MAX_FOLDERS:
                raise NotUnderstood("too many changes of folder")


def granted_prefix(words: Sequence[Word], context: PolicyContext) -> Sequence[str]:
    """Return the first words of a command that an approval covers, if any."""
    program, *arguments = (word.text for word in words)
    spellings = ([name, *arguments] for name in (program_name(program), program))
    return max((prefixes.granted_prefix(spelling, context.allowed) for spelling in spellings), key=len)


class _Review:
    """Judges the steps of one command line."""

    def __init__(self, context: PolicyContext, only_reads: bool) -> None:
        self._context = context
        # Git names no file when it shows a changed .env, or a remote's password. Its history is needed
        # outside only beside a command that a person has approved.
        self._git_stays_inside = {"diff", "blame", "remote", *(("log", "show") if only_reads else ())}
        self._lister = FolderLister()
        self._folders: list[str] = []

    def step(self, step: Command | Redirect, folders: list[str]) -> Concerns:
        self._folders = folders
        if isinstance(step, Redirect):
            yield from self._touch(step.target, "write" if step.writes else "read")
            return
        if not step.words[0].is_literal:
            raise NotUnderstood("a program that is known only when it runs")
        usage = known_usage(step.words)
        if usage and not asks_about_everything(self._context):
            if self._context.confined and usage.name[0] == "git" and usage.name[-1] in self._git_stays_inside:
                yield Concern("", f"`git {usage.name[-1]}` may show what the sandbox hides")
            yield from self._known(usage)
        else:
            yield from self._by_prefix(step.words, usage)

    def _known(self, usage: Usage) -> Concerns:
        """Judge a command that is in the table by the files that it names."""
        is_git = usage.name[0] == "git" and len(usage.name) > 1
        for folder in self._folders if is_git else ():
            start = resolve(os.path.join(folder, usage.folder))
            if risk := repository_risk(start, usage.access != "none", self._context):
                yield Concern("", risk)
            elif usage.access != "none":
                yield files.judge_read(f"{start}/.git", self._context)
        for word in usage.files if usage.access != "none" else ():
            yield from self._touch(word, usage.access, usage.folder)
            if is_git and ":" in word.text:  # As in `git show HEAD:.env`.
                yield from self._touch(Word(word.text.rpartition(":")[2]), "read", usage.folder)

    def _by_prefix(self, words: list[Word], usage: Usage | None) -> Concerns:
        """Judge a command that needs a grant: ask if it has none, and check what the grant leaves open."""
        argv = [program_name(words[0].text), *(word.text for word in words[1:])]
        prefix = granted_prefix(words, self._context)
        if not prefix:
            prefix = prefixes.offered_prefix(argv)
            if not all(word.is_literal for word in words[: len(prefix)]):
                prefix = ()
            reason = "approvals.mode is manual" if usage else f"`{argv[0]}` may change something"
            yield Concern("", reason, (shlex.join(prefix),) if prefix else ())
        if argv[0] == "git" and self._context.confined:
            yield from self._destinations(words)
        if usage:
            yield from self._known(usage)
        elif prefix:
            changes_files = bool(prefixes.FILE_CHANGERS.fullmatch(argv[0]))
            for word in words[len(prefix) :]:
                yield from self._beyond_prefix(word, changes_files)

    def _destinations(self, words: list[Word]) -> Concerns:
        """Judge where Git would connect, so that a standing `git push` cannot be aimed at a new place."""
        for start in self._folders:
            folder, arguments = git_call(Step(tuple(words), start)) or (start, [])
            if UNKNOWN in folder:
                raise NotUnderstood("a folder that is known only when it runs")
            yield destination_concern(resolve(folder), arguments, self._context)

    def _beyond_prefix(self, word: Word, changes_files: bool) -> Concerns:
        """Judge an argument that nobody has seen. Whatever in it may be a path falls under the path rule."""
        if _RUNS_A_COMMAND.match(word.text):
            yield Concern("", f"{word.text.partition('=')[0]} can run another program")
        rule, runnable = files.rule_for(self._context), files.runnable_paths(self._context)
        inner = re.sub(r"^(-\w+(?=[/.@~])|[\w-]*=)?(@|file://)?", "", word.text)
        for text in dict.fromkeys((word.text, inner)):
            if text.startswith("-") and "/../" not in text and word.is_literal:
                continue
            for path in self._paths(Word(text, word.has_wildcard)):
                if text in _SINKS or not (changes_files or "/" in text or os.path.lexists(path)):
                    continue
                yield files.judge_read(path, self._context)
                yield files.judge_write(path, self._context, anywhere=not changes_files)
                yield self._obeyed_by_git(path) if changes_files else None
                if within(rule.home, path):
                    yield Concern("", f"{path} holds the gateway's home folder")
                elif changes_files and rule.holds_sensitive_path(path, runnable):
                    yield Concern("", f"{path} holds something that the gateway, a hook or the shell runs")

    def _touch(self, word: Word, access: Access, below: str = "") -> Concerns:
        """Judge reading or writing each path that a word may stand for."""
        if access == "write" and word.text in _SINKS:
            return
        for path in self._paths(word, below):
            if access == "write":
                yield files.judge_write(path, self._context) or self._obeyed_by_git(path)
            elif concern := files.judge_read(path, self._context):
                yield concern
            elif access == "tree":
                yield self._first_secret_below(path)

    def _obeyed_by_git(self, path: str) -> Concern | None:
        """What the sandbox keeps read-only, such as a hook in `.husky`, is not written from outside."""
        context = self._context
        if not context.confined or path in files.granted_paths("write", context):
            return None
        return Concern("", f"{path} {BELONGS_TO_GIT}") if is_obeyed_by_git(path, context) else None

    def _paths(self, word: Word, below: str = "") -> Iterator[str]:
        for folder in self._folders:
            for path in self._lister.expand(word, folder):
                self._lister.count_entry()
                # The shell expands wildcards where it stands, and `git -C` reads the results elsewhere.
                if below and not word.text.startswith("/"):
                    path = os.path.join(folder, below, path.removeprefix(folder).lstrip("/"))
                yield resolve(path)

    def _first_secret_below(self, root: str) -> Concern | None:
        pending, seen, rule = [root], {root}, files.rule_for(self._context)
        linked = rule.hard_linked_secrets()
        while pending:
            folder = pending.pop()
            if folder.endswith("/.git/objects"):
                continue
            for name, is_file in self._lister.names(folder).items():
                path = f"{folder.rstrip('/')}/{name}"
                path = path if is_file else resolve(path)
                if rule.reading(path, linked) and (concern := files.judge_read(path, self._context)):
                    return Concern("", concern.reason)
                if not is_file and path not in seen and os.path.isdir(path):
                    seen.add(path)
                    pending.append(path)
        return None
