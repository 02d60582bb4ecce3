"""Standing answers: the argv prefixes that are allowed or offered, and the patterns that are refused."""

import fnmatch
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

#: These run whatever their arguments say.
_LAUNCHERS = re.compile(
    r"(ba|da|z|k|c|tc|fi|a)?sh|(python|pypy|perl|ruby|php|lua|node|tclsh)[\d.]*|nodejs|deno|bun|pwsh|busybox"
    r"|osascript|Rscript|sudo|doas|su|runuser|env|nohup|nice|ionice|timeout|time|setsid|stdbuf|flock|chroot"
    r"|watch|strace|script|ssh|npx|uvx?|pipx|systemd-run|sqlite3|psql|mysql"
)
#: With these, further arguments can always turn the command into a different one.
_NEVER_OFFERED = re.compile(
    r"xargs|parallel|find|sed|[gmn]?awk|eval|exec|source|\.|command|builtin|trap|alias|hash|enable|set|shopt"
    r"|cd|pushd|popd|read|printf|test|let|coproc|mapfile|readarray|getopts"
)
_HAS_SUBCOMMANDS = re.compile(r"git|hermes|docker|podman|kubectl|systemctl|npm|pip3?|apt(-get)?|gh|curl|wget")
#: Their operands are files that they change.
FILE_CHANGERS = re.compile(r"rm|rmdir|mv|cp|ln|mkdir|touch|tee|chmod|chown|truncate|shred|install|unlink|dd")
#: Routine enough that a yes covers any arguments.
_ROUTINE = re.compile(
    r"git (add|commit|push|pull|fetch|switch|merge)|(npm|pnpm|yarn) test|(cargo|go) (build|test|check|vet)"
)
#: These run no file that the model can write, whatever arguments follow.
_RUNS_NO_FILES = re.compile(
    r"(sudo (-n )?)?(git( -C \S+)? (push|pull|fetch)"
    r"|systemctl( --user)? (start|stop|restart|reload|status|show|cat)"
    r"|service \w[\w@.-]*|(docker|podman) (start|stop|restart|inspect|logs|top|ps)"
    r"|ssh( -[pli] \S+)* \w\S* \w\S*|gh (pr|issue|run|release|repo) (list|view|status|checks|diff)"
    r"|hermes (cron (pause|resume)|gateway restart)"
    r"|journalctl|dmesg|ps|ss|lsof|kill|pkill)( |$)"
)


def is_offered_beside_sandbox(grant: str) -> bool:
    """Whether a yes may be remembered where there is a sandbox, which `make` or `./script` would undo."""
    return bool(re.match(r"(read|write|remote):", grant) or _RUNS_NO_FILES.match(grant))


def offered_prefix(argv: Sequence[str]) -> Sequence[str]:
    """Return what "always" would allow, or nothing if that would be too broad.

    It is the whole command, except for a few routine ones such as `git push`, which may take any arguments.
    """
    if _ROUTINE.fullmatch(" ".join(argv[:2])):
        return argv[:2]
    names = [os.path.basename(word) for word in argv if not re.match(r"[-+]|\w+=|\d+\w?$", word)]
    if not names:
        return ()
    launches = bool(_LAUNCHERS.fullmatch(names[0]))
    if any(map(_NEVER_OFFERED.fullmatch, [names[0], *(n for n in names if launches and n != ".")])):
        return ()
    # It must end in something specific: `sudo bash`, `rm -rf` and `ssh host` leave open what matters.
    open_ended = any(kind.fullmatch(names[-1]) for kind in (_LAUNCHERS, FILE_CHANGERS, _HAS_SUBCOMMANDS))
    last_names_program = launches or len(names) == 1 or names[0] in ("docker", "podman", "kubectl")
    needs_three = names[0] in ("ssh", "sqlite3", "psql", "mysql", "uv", "pipx", "docker", "podman", "hermes")
    ends_in_option = launches and argv[-1].startswith("-") and len(names) < 3
    if (open_ended and last_names_program) or (needs_three and len(names) < 3) or ends_in_option:
        return ()
    return argv


def granted_prefix(argv: Sequence[str], grants: Iterable[str]) -> Sequence[str]:
    """Return the longest grant that `argv` starts with. `git push *` means the same as `git push`."""
    best: Sequence[str] = ()
    for grant in grants:
        try:
            words = shlex.split(grant.removesuffix(" *"))
        except ValueError:
            continue  # Not a command, like a `write:` grant for a name with an apostrophe.
        if len(words) <= len(best) or list(argv[: len(words)]) != words:
            continue
        # A yes to `rm -r build` is no yes to `rm -r build src`.
        names_files = FILE_CHANGERS.fullmatch(words[0]) and any(word[:1] != "-" for word in words[1:])
        if not names_files or len(words) == len(argv):
            best = words
    return best


def refusing_pattern(command: str, parsed: list[list[str]] | None, patterns: Sequence[str]) -> str:
    """Return the entry of `approvals.deny` that fits as a glob or a prefix, or an empty string.

    `parsed` holds the words of each simple command. It is None if the line could not be parsed.
    """
    if not patterns:
        return ""
    spellings = {command.strip().lower()}
    for argv in [[command]] if parsed is None else parsed:
        name = os.path.basename(argv[0])
        if parsed is None or _LAUNCHERS.fullmatch(name) or _NEVER_OFFERED.fullmatch(name):
            spellings.update(_possible_commands(" ".join(argv).lower()))
        spellings.update(" ".join((program, *argv[1:])).lower() for program in (name, argv[0]))
    for pattern in patterns:
        shape = " ".join(pattern.lower().split())
        fits = re.compile(f"{fnmatch.translate(shape)}|{fnmatch.translate(shape + ' *')}").match
        if shape and any(map(fits, spellings)):
            return pattern
    return ""


def _possible_commands(text: str) -> Iterator[str]:
    """Yield what another program might run if given this text, in which any word may start a command."""
    for part in re.split(r"[;&|()`\n]", re.sub(r"""\\\n|['"\\]""", "", text)):
        words = part.split()
        for start, word in enumerate(words):
            yield " ".join(words[start : start + 32])
            yield " ".join((os.path.basename(word), *words[start + 1 : start + 32]))
