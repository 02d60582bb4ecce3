"""Finding the `MEDIA:/path` markers with which hermes-agent's skills and jobs ask for a file to be attached.

A marker in code, in a block quote or in a JSON string is an example or somebody else's text, and stays text.
"""

import re

from msgspec import Struct

MARKER = "MEDIA:"
_AS_DOCUMENT = "[[as_document]]"
_AS_VOICE = "[[audio_as_voice]]"
_DIRECTIVES = (_AS_DOCUMENT, _AS_VOICE)

_FENCE = re.compile(r"[ \t]*(?:[-*+] +|\d+[.)] +)?(`{3,}+(?![^\n]*`)|~{3,})")
_QUOTE = re.compile(r"[ \t]*(?:[-*+] +|\d+[.)] +)?>")
_EMPTY_ITEM = re.compile(r"\s*+(?:[-*+]|\d++[.)])?\s*+")
#: What may follow a path and is no part of it.
_PATH_END = r"""(?=[*_"'.,;:!?)\]}>]{0,8}(?:\s|$)|[,;]MEDIA:|[|<，。；：！？、）])"""
#: `re` compiles it at its first use, which keeps that work out of the gateway's start.
_PIECE = rf"""(?x)
      (?P<directive>{"|".join(map(re.escape, _DIRECTIVES))})
    | (?<![`\\])(?P<ticks>`++).{{1,2000}}?(?<!`)(?P=ticks)(?!`)     # code
    | (?:"[ ]?:|[{{\[]|"[ ]?,)[ ]?(?="(?:[^"\\]|\\.)*+")"(?:[^"\\]|\\.)*+   # a string in JSON
    | (?P<wrap>\*\*|[*"']|)(?<![A-Za-z0-9_]){MARKER}(?P<label_end>\*\*)?[ \t]{{0,8}}
      (?: (?P<quote>[`"'])(?P<quoted>~?/.{{1,1000}}?)(?P=quote)
          # A path may hold spaces if it ends in an extension.
        | (?P<bare>~?/(?:(?!{MARKER})[^`"]){{1,1000}}?\.(?:[A-Za-z][A-Za-z0-9]{{0,9}}|7z|3gp){_PATH_END}
            | ~?/(?:(?!{MARKER})[^\s`"]){{1,1000}}?{_PATH_END})
      )(?P<unwrap>(?P=wrap))?
    """


class Marked(Struct):
    """A text and the files that it names."""

    #: The text without its markers and directives.
    text: str
    paths: list[str]
    #: Images are to be sent as files, which platforms do not compress.
    as_documents: bool = False
    #: Audio is to be sent as voice messages.
    as_voice: bool = False


def may_have_markers(text: str) -> bool:
    return any(word in text for word in (MARKER, *_DIRECTIVES))


def extract(text: str) -> Marked:
    """Take the markers out of the text, and with them any line or list item that they leave empty."""
    marked = Marked(text, [])
    if not may_have_markers(text):
        return marked

    def remove(found: re.Match[str]) -> str:
        if found["directive"]:
            marked.as_documents |= found["directive"] == _AS_DOCUMENT
            marked.as_voice |= found["directive"] == _AS_VOICE
            return ""
        if not (path := found["quoted"] or found["bare"]):
            return found[0]
        marked.paths.append(path)
        # A mark that opens here and closes later in the line still belongs to the text.
        return "" if found["unwrap"] or found["label_end"] else found["wrap"]

    lines, fence = [], ""
    for line in text.split("\n"):
        if fence:
            if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
                fence = ""
        elif opening := _FENCE.match(line):
            fence = opening[1]
        elif (
            may_have_markers(line)
            and not _QUOTE.match(line)
            and (left := re.sub(_PIECE, remove, line)) != line
        ):
            if _EMPTY_ITEM.fullmatch(left.rstrip(" \r.,;")):
                continue
            line = left.rstrip()
        lines.append(line)
    marked.text, marked.paths = "\n".join(lines).strip(), list(dict.fromkeys(marked.paths))
    return marked


def without_markers(start: str) -> str:
    """Return the start of an unfinished answer without markers, and without an ending that may become one."""
    finished, newline, last = start.rpartition("\n")
    # A path with spaces is known to be over only at the end of its line.
    last = last.partition(MARKER)[0]
    for word in (MARKER, *_DIRECTIVES):
        unfinished = next(
            (word[:size] for size in range(len(word) - 1, 0, -1) if last.endswith(word[:size])), ""
        )
        last = last.removesuffix(unfinished)
    return extract(finished + newline + last).text
