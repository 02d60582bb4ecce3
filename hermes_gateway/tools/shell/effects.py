"""What one step of an outline evidently does: which files it names, and whether it needs the host."""

import os
import re

from hermes_gateway.tools.shell.forms import Usage, known_usage
from hermes_gateway.tools.shell.outline import Step
from hermes_gateway.tools.shell.table import FORMS, HOST_FORMS
from hermes_gateway.tools.shell.words import UNKNOWN, Word

_BUILTINS = re.compile(r"\[\[?|:|cd|pushd|popd|read|set|shift|unset|wait|break|continue|return|exit|printf")
#: Without the options that `written` looks for, these seldom change a file.
_READERS = {name[0] for name in FORMS} - {"git", "node", "python", "python3"} | {
    *("ag", "bc", "cloc", "expr", "fd", "gawk", "hexdump", "less", "more", "strings", "tokei", "xxd", "yq"),
    *("zgrep", "pdfinfo", "lsof"),
}
_GIT_READS = re.compile(
    r"(status|log|show|diff(-\w+)?|blame|grep|ls-\w+|rev-\w+|cat-file|describe|shortlog|show-\w+|for-each-ref"
    r"|check-\w+|merge-base|name-rev|count-objects|cherry|whatchanged|help|version|archive"
    r"|(stash|worktree|submodule|remote|reflog) (list|show|status|get-url))( .*)?|reflog( -.*)?|remote( -v)?|"
    r"|(branch|tag)( -[arvn]+| --(all|remotes|show-current|sort\S*|format.*))*"
    r"( (-l|--list|--contains|--(no-)?merged|--points-at)\b.*)?"
    r"|config( --\w+)*( (-l|--get\S*|get) ?.*| [\w.-]+)?",
    re.DOTALL,
)
#: They change each operand, or only the last.
_CHANGES_ALL = ("rm", "rmdir", "mv", "mkdir", "touch", "tee", "truncate", "shred", "unlink", "gzip", "gunzip")
_CHANGES_LAST = ("cp", "ln", "install", "rsync")
#: The options whose value is no file that the program changes.
_OTHER_VALUES = {"mkdir": "m", "touch": "drt", "truncate": "rs", "shred": "ns", "sed": "ef", "perl": "e"}
#: They fill their working folder, unless one of these options names another place.
_FILLS_FOLDER = (
    (re.compile(r"tar (-?[a-zA-Z]*x|.*(--extract| -[a-zA-Z]*x))"), ("-C", "--directory")),
    (re.compile(r"unzip (?!-[lptv])"), ("-d",)),
    (re.compile(r"wget (?!.*(O ?-|--spider))"), ("-O", "-P")),
    (re.compile(r"curl (.* )?-[a-zA-Z]*[oO]\b"), ("-o",)),
    (re.compile(r"(npm|pnpm|yarn|uv|cargo) (i|install|ci|add|init|new|sync|venv|build)\b|make\b"), ("-C",)),
)
_NEEDS_HOST = re.compile(
    r"(sudo|doas|su|ssh|scp|sftp|ssh-add|ssh-copy-id|gh|glab|docker(-compose)?|podman|kubectl|helm|aws|gcloud|az"
    r"|systemctl|service|journalctl|loginctl|crontab|hermes|reboot|shutdown|ping|traceroute|dig|nslookup"
    r"|(apt(-get)?|dnf|yum|snap)( -\S+)* (install|remove|purge|update|upgrade)|(npm|pnpm|cargo|uv) publish"
    r"|twine upload|rsync(?= (.* )?[\w@.-]+:))(?= |$)"
)
_ONLY_ABOUT_ITSELF = (["--version"], ["-V"], ["--help"], ["-h"], ["help"])
#: They take names, and do not show what is in the files.
_READS_NO_CONTENT = re.compile(r"git|echo|printf|test|\[\[?|ls|find|tree|stat|du|cd")


def usage_of(step: Step) -> Usage | None:
    """Return the step's entry in the table of read-only commands, if its unknown words are plain ones."""
    words = [Word(word.text.replace(UNKNOWN, "1"), word.has_wildcard) for word in step.words]
    return known_usage(words) if words else None


def is_read_only(step: Step) -> bool:
    """Whether the step is known to change nothing."""
    if any(not word.text.startswith("/dev/") for word in step.writes):
        return False
    usage = usage_of(step)
    return not step.words or bool(_BUILTINS.fullmatch(step.program) or (usage and usage.access != "write"))


def sees_only_sandbox(step: Step) -> bool:
    """Whether the step looks for the host's processes, sockets or the like, which the sandbox hides."""
    if step.program in ("df", "id", "groups", "hostname") or step.arguments in _ONLY_ABOUT_ITSELF:
        return False
    return step.program in {name[0] for name in HOST_FORMS} | {"lsof", "pstree"}


def signals_others(step: Step) -> bool:
    """Whether the step signals a process that it knows by name or from an earlier command."""
    by_number = step.program == "kill" and any(each.isdigit() for each in step.arguments[-1:])
    return by_number or step.program in ("pkill", "killall")


def host_command(step: Step) -> str:
    """Return the name of the step's command if it needs the person's credentials or acts on the host."""
    if usage_of(step) or step.arguments in _ONLY_ABOUT_ITSELF:
        return ""
    found = _NEEDS_HOST.match(" ".join((step.program, *step.arguments)))
    return found[0] if found else ""


def git_call(step: Step) -> tuple[str, list[str]] | None:
    """For a Git command, return the folder in which it works, and its arguments from the subcommand on."""
    if step.program != "git":
        return None
    folder, rest = step.folder, step.arguments
    while rest and rest[0].startswith("-"):
        if rest[0] == "-C" and rest[1:]:
            folder = rest[1] if rest[1].startswith(UNKNOWN) else os.path.join(folder, rest[1])
        rest = rest[2 if rest[0] in ("-C", "-c", "--git-dir", "--work-tree") else 1 :]
    return folder, rest


def operands(step: Step) -> list[Word]:
    """Return the arguments that are neither options nor, as far as is known, their values."""
    found: list[Word] = []
    words = iter(step.words[1:])
    for word in words:
        if word.text == "--":
            found += words
        elif not word.text.startswith("-"):
            found.append(word)
        elif word.text[1:2] != "-" and word.text[-1] in _OTHER_VALUES.get(step.program, ""):
            next(words, None)
    return found


def find_roots(step: Step) -> list[Word]:
    """Return the folders in which a `find` starts."""
    words = [word for word in step.words[1:] if word.text not in ("-L", "-H", "-P")]
    end = next((index for index, word in enumerate(words) if word.text[:1] in "-(!"), len(words))
    return words[:end] or [Word(".")]


def written(step: Step) -> list[Word]:
    """Return the files and folders that the step's program evidently changes."""
    program, arguments, given = step.program, step.arguments, operands(step)
    line = " ".join((program, *arguments))
    if program in _CHANGES_ALL:
        return [] if re.match(r"g(un)?zip (.* )?-\w*[clt]", line) else given
    if program in _CHANGES_LAST:
        return _values_of(step, ("-t", "--target-directory") if program != "rsync" else ()) or given[-1:]
    if program in ("chmod", "chown", "chgrp"):
        return given[1:] or given
    if program in ("sed", "perl") and any(
        re.match(r"-[a-zA-Z0]{0,3}i|--in-place", each) for each in arguments
    ):
        return given if any(re.fullmatch(r"-\w*[ef]", each) for each in arguments) else given[1:]
    if program == "find" and re.search(r" -(delete|exec(dir)? (rm|mv|chmod|sed -i))\b", line):
        return find_roots(step)
    if program in ("dd", "sort"):
        return _values_of(step, ("of", "-o"))
    if re.match(r"python[\d.]* -m venv ", line):
        return given[-1:]
    if git := git_call(step):
        return _written_by_git(*git)
    for pattern, options in _FILLS_FOLDER:
        if pattern.match(line):
            return _values_of(step, options) or [Word(".")]
    return []


def _written_by_git(folder: str, arguments: list[str]) -> list[Word]:
    if _GIT_READS.fullmatch(" ".join(arguments)):
        return []
    if "--global" in arguments and arguments[0] == "config":
        return []
    if arguments[0] not in ("clone", "init"):
        return [Word(folder)]
    rest = re.sub(r"(^|\n)(-[bojc]|--(branch|depth|origin|initial-branch))\n.*", "", "\n".join(arguments[1:]))
    given = [each for each in rest.splitlines() if each and not each.startswith("-")]
    if arguments[0] == "clone" and len(given) == 1:
        given = [re.split(r"[/:]", given[0].rstrip("/"))[-1].removesuffix(".git")]
    return [Word(os.path.join(folder, *given[-1:]))]


def may_write_its_folder(step: Step) -> bool:
    """Whether the step runs a program of which it is not known what it changes."""
    is_known = step.program in (*_CHANGES_ALL, *_CHANGES_LAST, "git") or step.program in _READERS
    return bool(step.words) and not (is_known or _BUILTINS.fullmatch(step.program) or usage_of(step))


def named(step: Step) -> list[Word]:
    """Return the words that may name a file or a folder, for a command that only reads."""
    if step.program in ("echo", "printf", "git"):
        return []
    usage = usage_of(step)
    return usage.files if usage and usage.access != "none" else [*operands(step), Word(".")]


def opened(step: Step) -> list[Word]:
    """Return the words that may name a file whose content the step reads or replaces."""
    if _READS_NO_CONTENT.fullmatch(step.program):
        words = []
    elif usage := usage_of(step):
        words = [word for word in usage.files if usage.access != "none" and word in step.words]
    else:
        words = list(step.words[1:])
    excluded = _values_of(step, ("--exclude", "--exclude-dir", "--ignore", "-x"))
    words = [Word(re.sub(r"^(--[\w-]+=|if=)?@?", "", word.text), word.has_wildcard) for word in words]
    return [word for word in (*words, *step.reads, *step.writes) if word not in excluded]


def _values_of(step: Step, options: tuple[str, ...]) -> list[Word]:
    found = []
    for before, word in zip(step.words, step.words[1:], strict=False):
        name, equals, value = word.text.partition("=")
        # A short option may end a cluster, as in `curl -sLo file`.
        if before.text in options or (
            re.fullmatch(r"-\w+", before.text) and f"-{before.text[-1]}" in options
        ):
            found.append(word)
        elif equals and name in options:
            found.append(Word(value, word.has_wildcard))
    return found
