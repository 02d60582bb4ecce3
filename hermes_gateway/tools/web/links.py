"""Writing a link so that a reader of the text around it finds all of it."""

import re
from urllib.parse import quote

#: In text, each of these is taken for the end of a URL. So is a bracket that is not one of a plain pair.
_ENDS_LINK = re.compile(r'[\s<>"`\\“”‘«»…—\u200b\u3000-\u303f\uff01-\uff20]|[,;|](?=https?://)')
_PAIR = re.compile(r"\([^][()]*\)|\[[^][()]*\]")
_BRACKET = re.compile(r"[][()]")


def as_one_word(link: str) -> str:
    """Escape whatever would end the link early."""
    if _BRACKET.search(_PAIR.sub("", link)):
        link = _BRACKET.sub(lambda mark: quote(mark[0]), link)
    return _ENDS_LINK.sub(lambda mark: quote(mark[0]), link)
