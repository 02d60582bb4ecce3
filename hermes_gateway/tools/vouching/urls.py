"""Finding the URLs in a text, and the form in which a URL is sent.

Where a URL ends in prose is a guess, so one mention can have a few *readings*, such as with and without a
full stop. All of them were fixed by the text's author, and so none can carry what the model has read.
"""

import html
import re
from collections.abc import Iterator

from yarl import URL

from hermes_gateway.tools.policy.hosts import canonical_host

MAX_URL_CHARS = 8000

#: The last two ranges are CJK and full-width punctuation.
_ENDS_URL = r"\s\x00-\x1f<>\"`\\()\[\]“”‘«»…—\u200b\u3000-\u3004\u3008-\u303f\uff01-\uff0f\uff1a-\uff20"
_CHARACTER = rf"(?:(?![,;|]https?://)[^{_ENDS_URL}])"
#: Brackets belong to a URL only in pairs, as in Wikipedia's. A lone one is the end of a Markdown link.
_REST = rf"""(?: {_CHARACTER} | \( (?: {_CHARACTER} | \({_CHARACTER}*\) )* \) | \[{_CHARACTER}*\]
    | \uff08{_CHARACTER}*\uff09 )"""
#: The letters of Latin, Greek and Cyrillic names. CJK text can touch a name, since it has no spaces.
_LETTER = r"a-z\u00c0-\u024f\u0370-\u04ff"
_MENTION = re.compile(
    rf"""
    https?://{_REST}+
    | (?<! [{_LETTER}0-9_.@/\\%-] )
      (?: (?: [{_LETTER}0-9-]{{1,63}} \. ){{1,8}} (?: xn--[a-z0-9-]{{2,59}} | [{_LETTER}]{{2,24}} )
        | \d{{1,3}} (?: \.\d{{1,3}} ){{3}}
        | localhost )
      (?! \.?[{_LETTER}0-9@-] | _[a-z0-9] )
      (?: :\d{{1,5}} )?
      (?: (?: / | \?(?=[a-z0-9_]+=) ) {_REST}* )?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SCHEME = re.compile(r"https?://", re.IGNORECASE)
_TRAILING = ".,;:!?'’*_~|}"
#: Only with the semicolon, since `&copy=1` is a parameter.
_ENTITY = re.compile(r"&#?\w{1,10};")
_CLOSING_ENTITY = re.compile(r"&(?:gt|lt|quot|nbsp|apos|#39|#x27|#34);")
#: Where CJK prose may go on after a URL, and where a quote in code may close it.
_MAY_END = re.compile(
    r"(?<=[A-Za-z0-9])[\u2e80-\U0010ffff]|(?<=[a-z]/)(?<!/wiki/)[\u2e80-\U0010ffff]|'[,;:}]"
)
_TRACKING = re.compile(r"utm_\w+|fbclid|gclid|msclkid|igshi?d?|mc_[ce]id|si|spm|ref_src")
#: A name with another ending, such as `notes.md` or `setup.py`, may as well be a file's.
_SURELY_A_SITE = re.compile(
    r"https?://|www\.|[^/]*\.(?:com|org|net|edu|gov|io|dev|info|news|uk|de|fr|cn|jp|ru|eu)(?:[/:]|$)",
    re.IGNORECASE,
)


def wire_form(text: str) -> URL | None:
    """Return an http or https URL as it is sent, without its fragment. Anything else gives None."""
    if not _SCHEME.match(text):
        return None
    try:
        url = URL(text).with_fragment(None)
        if not (url.port and canonical_host(url.raw_host or "")):
            return None
        # Until it is set, an empty path is left out of the URL's text.
        return url.with_path(url.raw_path, encoded=True, keep_query=True)
    except ValueError:
        return None


def is_front_page(url: URL) -> bool:
    return url.raw_path_qs == "/" and url.raw_user is None and url.raw_password is None


def mentions(text: str) -> Iterator[str]:
    """Yield each URL and bare site name as it stands in the text, with any punctuation that follows it."""
    unescaped = text.replace("\\/", "/").replace("\\u0026", "&")  # As JSON writes them.
    found = (match[0] for match in _MENTION.finditer(unescaped))
    return (mention for mention in found if len(mention) <= MAX_URL_CHARS)


def urls_in(text: str) -> Iterator[str]:
    """Yield every URL that the text vouches for, in each of its spellings."""
    for mention in dict.fromkeys(mentions(text)):
        yield from readings(mention)


def trimmed(mention: str) -> str:
    """Return a mention without the punctuation of the sentence around it."""
    return _CLOSING_ENTITY.split(mention, maxsplit=1)[0].rstrip(_TRAILING)


def is_surely_a_site(mention: str) -> bool:
    return bool(_SURELY_A_SITE.match(mention))


def is_bare_name(mention: str) -> bool:
    """Whether the mention is only a site's name, which stands for its front page."""
    return not re.search(r"[/?]", trimmed(mention).removesuffix("/"))


def with_scheme(text: str) -> str:
    return text if _SCHEME.match(text) else f"https://{text}"


def readings(mention: str) -> list[str]:
    """Return the URLs that a mention stands for, as written, in wire form and without tracking."""
    short = trimmed(mention)
    # `Yahoo!` and `Inc.` end some URLs, and the sentence may add a mark of its own.
    cuts = [mention, short, mention[: len(short) + 1]]
    if end := _MAY_END.search(short):
        cuts.append(short[: end.start()])
    cuts += [_ENTITY.sub(lambda entity: html.unescape(entity[0]), cut) for cut in cuts]
    found: list[str] = []
    for cut in dict.fromkeys(cuts):
        for written in _completed(cut):
            if url := wire_form(written):
                found += written, str(url)
                # Models tidy these away.
                if tracking := [name for name in url.query if _TRACKING.fullmatch(name)]:
                    found.append(str(url.without_query_params(*tracking)))
    return list(dict.fromkeys(found))


def _completed(text: str) -> list[str]:
    """Return the URLs that a text without a scheme may mean. Only a front page may gain or lose `www.`."""
    if _SCHEME.match(text):
        return [text]
    names = [text]
    if is_bare_name(text):
        names.append(text[4:] if text.lower().startswith("www.") else f"www.{text}")
    return [f"{scheme}://{name}" for scheme in ("https", "http") for name in names]
