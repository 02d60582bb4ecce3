"""Which paths must not change while a line runs outside the sandbox. `sandbox.pause` sees to that."""

import os
import re
from collections.abc import Iterator, Sequence

from hermes_gateway.tools.base import PolicyContext
from hermes_gateway.tools.policy.path_rule import resolve
from hermes_gateway.tools.policy.repositories import repositories_at
from hermes_gateway.tools.program import Steady
from hermes_gateway.tools.sandbox.git.outside import remote_urls
from hermes_gateway.tools.shell import effects, paths
from hermes_gateway.tools.shell.outline import Step
from hermes_gateway.tools.shell.review import Line, granted_prefix
from hermes_gateway.tools.shell.words import UNKNOWN, Word

#: These run the model's files anyway, so a swapped argument would gain it nothing.
_RUNS_PROJECT = re.compile(r"make|pytest|tox|np[mx]|pnpm|yarn|cargo|go|uv|node|python[\d.]*|(ba)?sh")
_SEVERAL_PIPELINES = re.compile(r"[;\n(`]|&&|\|\||(?<![>|])&(?!>)")


def steady_paths(command: str, folder: str, context: PolicyContext) -> Steady:
    """Return the paths that the line names, and the repositories in which it runs Git."""
    steps = Line(command, folder, context).possible_steps() or paths.steps_of(command, folder, context)
    lasting, at_start, redirected = set[str](), set[str](), set[str]()
    for step in steps:
        lasting.update(_used_by_git(step, context))
        usage = effects.usage_of(step)
        if usage:
            for word in usage.files if usage.access != "none" else ():
                lasting.update(_entries(word, step, is_tree=usage.access == "tree"))
        elif step.words and not _RUNS_PROJECT.fullmatch(step.program):
            # What an approval spells out is never judged, so there is no judgement to keep true.
            approved = step.words[: len(granted_prefix(step.words, context))]
            written = effects.written(step)
            for word in {*effects.opened(step), *written} - {*approved, *step.reads, *step.writes}:
                # A bare word that names nothing is seldom a file, as in `pg_dump shop`.
                is_path = word in written or "/" in word.text or os.path.lexists(paths.path_of(word, step))
                (lasting if is_path or word.has_wildcard else at_start).update(_entries(word, step))
        for word in (*step.reads, *step.writes):
            redirected.update(_entries(word, step))
    targets = {word for step in steps for word in (*step.reads, *step.writes) if word.text != "/dev/null"}
    # The shell opens the one file of `journalctl -f > log` at once, and never again.
    opens_at_once = len(targets) == 1 and not _SEVERAL_PIPELINES.search(_without_cd(command))
    (at_start if opens_at_once else lasting).update(redirected)
    return Steady(frozenset(lasting), frozenset(at_start))


def _without_cd(command: str) -> str:
    return re.sub(r"^cd [\w~/.-]+ && ", "", command.strip())


def _used_by_git(step: Step, context: PolicyContext) -> Iterator[str]:
    """Yield the folders in which a planted hook or setting would reach the step's Git."""
    words: Sequence[Word] = step.words
    if step.program == "sudo":
        words = next((words[at:] for at, word in enumerate(words) if word.text in ("git", "gh")), ())
    step = Step(tuple(words), step.folder)
    folder, arguments = effects.git_call(step) or (step.folder, [])
    if step.program not in ("git", "gh"):
        return
    if UNKNOWN in folder:
        yield "/"
        return
    found = repositories_at(resolve(folder), context)[:1]
    if arguments[:1] == ["clone"]:
        places = [word.text for word in effects.written(step)]
    elif found:
        local_remotes = filter(os.path.isabs, remote_urls(resolve(folder), arguments, context))
        places = [folder, found[0].folder, found[0].common_dir, *local_remotes]
    else:
        places = [folder] if arguments else []
    for place in places:
        yield from _entries(Word(place), step, is_tree=True)


def _entries(word: Word, step: Step, *, is_tree: bool = False) -> list[str]:
    """Return each entry through which the word's path leads, so that none of them becomes a link."""
    if not (path := paths.path_of(word, step)):
        return []
    if open_end := re.search(rf"[*?\[{UNKNOWN}]" if word.has_wildcard else UNKNOWN, path):
        path, is_tree = os.path.dirname(path[: open_end.start()]), True
    entries: list[str] = []

    def read_link(entry: str) -> str:
        entries.append(entry)
        return os.readlink(entry)

    end = resolve(path, read_link)
    return [*entries, f"{end.rstrip('/')}/"] if is_tree else entries
