"""Finding the file that the model means by a path, and opening that file and no other.

A call finds each of its paths once. Its question and its work then concern the same place, and a link that
appears on the way there in the meantime makes the call fail.
"""

import os
from typing import BinaryIO

from msgspec import Struct

from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.policy.path_rule import PRIVATE, identity, resolve
from hermes_gateway.tools.sandbox.scratch import TmpView


class Located(Struct):
    """Where a path led when a call first named it."""

    #: As the model knows it, with links resolved. Questions, results and errors show this.
    name: str
    #: Where it lies on the machine.
    path: str
    #: Why reading it needs approval, or an empty string.
    privacy: str
    #: The device and inode of the file that was judged, or None if there was none.
    identity: tuple[int, int] | None
    #: The content that a question showed, if one did.
    shown: bytes | None = None

    @property
    def in_scratch(self) -> bool:
        """Whether it lies in the sandbox's own /tmp."""
        return self.name != self.path


def find(name: str, context: ToolContext, *, writing: bool = False, on_machine: bool = False) -> Located:
    """Return the file that a path of the model's stands for.

    `writing` is for a call that does not need the file's old content. With `on_machine`, /tmp is never
    the sandbox's.
    """
    found: Located | None = context.located.get(name)
    if found is None:
        given = files.absolute(name, context)
        if context.confined and not on_machine:
            known, path = TmpView(context).locate(given, writing)
        else:
            known = path = resolve(given)
        rule, judged = files.rule_for(context), identity(path)
        # A command can read all of its own /tmp, so no name there is worth a question.
        privacy = rule.reading(path, set()) if known == path else ""
        if judged and not privacy and judged in rule.secret_identities():
            privacy = PRIVATE
        found = context.located[name] = Located(known, path, privacy, judged)
    return found


def read_concern(file: Located, context: ToolContext) -> Concern | None:
    """Return why reading the file needs approval, or None if it does not."""
    return files.unless_readable(file.name, file.privacy, context)


def open_located(file: Located, context: ToolContext) -> BinaryIO:
    """Open an ordinary file for reading. Raises `ToolError` if a credential has taken its place."""
    opened = files.open_ordinary(file.path, context.settings.home, file.name)
    status = os.fstat(opened.fileno())
    if (now := (status.st_dev, status.st_ino)) != file.identity:
        secret = files.rule_for(context).secret_identities().get(now)
        if secret and not (file.privacy and resolve(secret) == file.path):
            opened.close()
            raise ToolError(f"{file.name} was replaced after it was checked, and now {PRIVATE}.")
    return opened


def read_located(file: Located, context: ToolContext, limit: int) -> bytes:
    """Return the first `limit` bytes of an ordinary file. Raises `ToolError`."""
    with files.explained(file.name), open_located(file, context) as opened:
        return opened.read(limit)
