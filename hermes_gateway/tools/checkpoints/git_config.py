"""The part of a repository's settings that is kept with its history: nothing that runs, and no password."""

import re

from hermes_gateway.tools.sandbox.git import harmless
from hermes_gateway.tools.sandbox.git.config_file import read_settings

#: A local path is no such address, since pushing to it would run that repository's hooks.
_ADDRESS = re.compile(
    r"(https?|ssh|git)://\w[\w.:@~/%+-]*|(?!file:)\w[\w.-]*(@\w[\w.-]*)?:(?!//)[\w~/][\w.~/+-]*"
)
_REMOTE_NAME = re.compile(r"\w[\w-]*|\.")
#: Over HTTP, the user's name is often a token too.
_LOGIN = re.compile(r"^(https?://)[^/]*@")


def harmless_settings(config: bytes) -> bytes:
    """Return a config file with only the settings that are known to be harmless."""
    lines, last_header = [], ""
    for key, value, *_ in read_settings(config.decode(errors="surrogateescape")):
        value = _LOGIN.sub(r"\1", value)
        if len(key + value) < 1000 and _is_kept(key, value):
            section, _, rest = key.partition(".")
            subsection, _, name = rest.rpartition(".")
            header = f"[{section} {_quoted(subsection)}]" if subsection else f"[{section}]"
            if header != last_header:
                lines.append(last_header := header)
            lines.append(
                f"\t{name} = {value if _ADDRESS.fullmatch(value) or value.isalnum() else _quoted(value)}"
            )
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def _is_kept(key: str, value: str) -> bool:
    if harmless.names_url(key):
        return bool(_ADDRESS.fullmatch(value))
    if harmless.chooses_remote(key):
        return bool(_REMOTE_NAME.fullmatch(value))
    # An address can be part of a key too, password and all.
    return harmless.is_harmless(key, value) and not ("://" in key and "@" in key)


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'
