"""Fit a command to its entry in the table, and tell which files it would touch."""

import re
from dataclasses import dataclass, field

from hermes_gateway.tools.shell.table import FORMS, Access, Form, any_pattern
from hermes_gateway.tools.shell.words import UNKNOWN, Word


@dataclass
class Usage:
    """A command that fits its entry in the table, and what it would touch."""

    #: The words that name the form, such as `("git", "log")`.
    name: tuple[str, ...]
    access: Access
    #: Every argument that may name a file.
    files: list[Word] = field(default_factory=list)
    #: Where `git -C` goes first.
    folder: str = ""


@dataclass
class _Arguments:
    """A command's arguments, sorted into options, their values and the rest."""

    options: set[str] = field(default_factory=set)
    values: list[Word] = field(default_factory=list)
    operands: list[Word] = field(default_factory=list)


def program_name(text: str) -> str:
    """Return a program's name without a system folder. `/usr/bin/ls` is `ls`, but `./ls` is not."""
    return re.sub(r"^(/usr)?/s?bin/(?=[^/]+$)", "", text)


def known_usage(words: list[Word]) -> Usage | None:
    """Return what the command does, or None unless it is in the table and keeps within its entry."""
    program, rest, folder = program_name(words[0].text), words[1:], ""
    while program == "git" and rest:
        if rest[0].text in ("--no-pager", "-P"):
            rest = rest[1:]
        elif rest[0].text == "-C" and rest[1:] and rest[1].is_literal and not folder:
            folder, rest = rest[1].text, rest[2:]
        else:
            break
    for length in (2, 1, 0):
        name = (program, *(word.text for word in rest[:length]))
        if form := FORMS.get(name):
            return _fit(form, rest[length:], Usage(name, form.access, folder=folder))
    return None


def _fit(form: Form, words: list[Word], usage: Usage) -> Usage | None:
    if form == Form():
        return usage
    if any(UNKNOWN in word.text for word in words):
        return None
    arguments = _Arguments(operands=words) if form.options is None else _split(form.options, words)
    if arguments is None:
        return None
    operands = arguments.operands
    if form.shape is not None:
        text = "".join(" " + re.sub(r"\s", "_", word.text) for word in operands)
        # A wildcard may stand for any number of operands, which matters to all but these.
        if usage.name[0] not in ("find", "tree") and not all(word.is_literal for word in words):
            return None
        if not re.fullmatch(form.shape, text):
            return None
    pattern_elsewhere = form.script is any_pattern and arguments.options & {"-e", "--files"}
    if form.script and not pattern_elsewhere:
        # A wildcard in an option's value could push a file's name into the script's place.
        if not operands or not all(word.is_literal for word in (operands[0], *arguments.values)):
            return None
        if not form.script(operands[0].text):
            return None
        operands = operands[1:]
    program = usage.name[0]
    if program == "awk" and any(word.text.startswith("/inet") for word in operands):
        return None  # gawk opens these as sockets.
    if (
        program.endswith("grep")
        and form.script is any_pattern
        and not arguments.options & {"-r", "-R", "--recursive"}
    ):
        usage.access = "read"
    if usage.name == ("git", "diff") and (operands[1:] or not all(word.is_literal for word in operands)):
        usage.access = "tree"  # Given two paths, it may compare folders outside any repository.
    if usage.access == "tree" and not operands:
        operands = [Word(".")]
    usage.files = [*operands, *arguments.values]
    return usage


def _split(allowed: str, words: list[Word]) -> _Arguments | None:
    """Sort the arguments, or return None if they hold an option that `allowed` does not list."""
    short, *long = allowed.split()
    found, remaining = _Arguments(), iter(words)
    for word in remaining:
        text, needs_value = word.text, False
        if text == "--":
            found.operands += remaining
        elif text == "-" or not text.startswith("-"):
            found.operands.append(word)
        elif text.startswith("--"):
            name, attached, _ = text.partition("=")
            if name not in long and f"{name}=" not in long:
                return None
            found.options.add(name)
            needs_value = not attached and name not in long
        else:
            for position, letter in enumerate(text[1:], 2):
                if not letter.isdigit() and (not letter.isalpha() or letter not in short):
                    return None
                found.options.add(f"-{letter}")
                if f"{letter}:" in short:
                    needs_value = position == len(text)
                    break
        if needs_value:
            value = next(remaining, None)
            # Programs differ on whether such a word is the value or the next option.
            if value is None or re.match(r"-(?!\d+[a-z]?$).", value.text):
                return None
            found.values.append(value)
    return found
