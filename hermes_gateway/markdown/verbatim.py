r"""Which backslashes are a part of the text, as in a Windows path or a regex, and not Markdown's escapes.

The choice is made for a whole word. One sign that its author was not escaping keeps all its backslashes:
the `\U` of `C:\Users\.ssh` is no escape, so the `\.` is none either.
"""

import re

_WORD = re.compile(r"[^\s`，。；！？、]+")
_ESCAPE = re.compile(r"\\[!-/:-@\[-`{-~]")
_DOUBLED = re.compile(r"\\\\")
_DRIVE = re.compile(r"(?<![A-Za-z0-9])[A-Za-z]:\\")
#: `\\nas` or `\\nas\.old`. Any other backslash in such a word is a sign by itself, or an escape.
_NETWORK_PATH = re.compile(r"[*_(\"']*\\\\[^\W_][\w.$-]++(?:\\[._$][^\W_].*|\\?[^\\]*+)")
#: Searched for once doubled backslashes are blanked.
_NOT_AN_ESCAPE = re.compile(
    r"""
      \\[^!-/:-@\[-`{-~]                            # only punctuation can be escaped
    | \\["'/?:;,@%]                                 # these never need it
    | \\\.[\w.(\[] | \\\$[A-Za-z{(]                 # \.ssh  \.(png|jpg)  \$HOME
    | \w\\\+\w | ^\\[()]$                           # a\+b, and the brackets of `find`
    | (?<!\w)[C-Z]:\\[!\#&(\[~-]\w                  # D:\#recycle
    | ¯\\_                                          # a shrug
    | ["']\w+\\\|\w                                 # 'this\|that'
    | (?:(?<!\w)[A-Z]:|%\w+%|(?<![\w\\])\.|~)\\(?:$|[_*]+[\w.])    # C:\  %TEMP%\_x  .\*.txt
    """,
    re.VERBOSE,
)
#: Searched for once all escapes are blanked.
_REGEX = re.compile(r"\.\+|\.\*(?!\*|$)|\[\^|\][+{]|\]\*(?!\*|$)|\(\?|^[\"'/]?\^|\$[\"'/]?$")
#: Between the start of a path and a later word of it, as in `C:\My Old Files\_2020`.
_WITHIN_A_PATH = re.compile(r"(?<![.,;:])(?: [A-Z0-9(][^\s\\]{0,40}){0,2} (?=[A-Z0-9(])")


def as_entity(mark: str) -> str:
    """Return an escape for an ASCII mark that also works in a word whose backslashes are kept."""
    return f"&#x{ord(mark):04x};"


def _is_verbatim(word: str) -> bool:
    return "\\" in word and bool(
        _NETWORK_PATH.fullmatch(word)
        or _NOT_AN_ESCAPE.search(_DOUBLED.sub("\0", word))
        or _REGEX.search(_ESCAPE.sub("\0", word))
    )


def verbatim_positions(text: str) -> set[int]:
    """Return the position of every character of the words whose backslashes are to be kept."""
    positions: set[int] = set()
    path_end = None
    for word in _WORD.finditer(text):
        if "\\" not in word[0]:
            continue
        gap = None if path_end is None else _WITHIN_A_PATH.match(text, path_end, word.start() + 1)
        continues_path = gap is not None and gap.end() == word.start()
        if continues_path or _is_verbatim(word[0]):
            positions.update(range(*word.span()))
            path_end = word.end() if continues_path or _DRIVE.search(word[0]) else None
    return positions
