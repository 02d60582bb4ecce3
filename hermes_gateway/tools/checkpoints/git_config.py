"""The part of a repository's settings that is kept with its history: nothing that runs, and no password."""

import re

_SECTION = re.compile(rb'\[([a-zA-Z]+)( "[^"\\\0]+")?\]')
_WORD = rb"[\w+*/:.@-]+"
#: A local path is no such address, since pushing to it would run that repository's hooks.
_ADDRESS = rb"(?:https?|ssh|git)://\w[\w.:@~/%+-]*|\w[\w.-]*(?:@\w[\w.-]*)?:[\w~/][\w.~/+-]*"
_KEPT = {
    b"core": rb"(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|autocrlf) = \w+",
    b"extensions": rb"(?:objectformat|refstorage) = \w+",
    b"remote": rb"fetch = %s|(?:url|pushurl) = (?!file:)(?:%s)" % (_WORD, _ADDRESS),
    b"submodule": rb"active = \w+|url = (?!file:)(?:%s)" % _ADDRESS,
    b"branch": rb"remote = (?:\w[\w-]*|\.)|merge = refs/%s" % _WORD,
    b"user": rb'(?:name|email) = [^"\\\0]+',
}
_LOGIN = re.compile(rb"(?<=://)[^/]*@")


def harmless_settings(config: bytes) -> bytes:
    """Return a config file with only the lines that are known to be harmless."""
    lines, section = [], b""
    for line in map(bytes.strip, config.splitlines()):
        if line.startswith(b"["):
            section = header[1].lower() if (header := _SECTION.fullmatch(line)) else b""
            if section in _KEPT:
                lines.append(line)
        elif section in _KEPT and len(line) < 1000:
            line = line if b"ssh://" in line else _LOGIN.sub(b"", line)
            if re.fullmatch(_KEPT[section], line, re.IGNORECASE):
                lines.append(b"\t" + line)
    return b"\n".join(lines) + b"\n"
