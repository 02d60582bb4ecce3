"""The sandbox's own /tmp and cache. Each conversation and each job has its own, below the home's `cache`.

The cache is no wider than /tmp, since it holds code that one person's commands could plant for another's.
"""

import functools
import hashlib
import os

from msgspec import Struct

from hermes_gateway.tools import files
from hermes_gateway.tools.base import PolicyContext, ToolContext
from hermes_gateway.tools.policy.path_rule import SCRATCH_FOLDER, resolve, within

TMP = "/tmp"


class Scratch(Struct, frozen=True):
    """Where one conversation's folders lie on the machine, resolved."""

    tmp: str
    cache: str


def scratch_folder(context: ToolContext) -> str:
    """Return the folder that holds this conversation's `tmp` and `cache`. It may not exist."""
    source = context.source
    # A job's report is attached under another key than the one that its run had.
    is_job = context.session_key.headless_platform == "cron" and source.platform == "cron"
    owner = f"cron:{source.chat_id}" if is_job else context.session_key.conversation.text
    name = hashlib.sha256(owner.encode(errors="replace")).hexdigest()[:24]
    return f"{resolve(f'{context.settings.home.root}/{SCRATCH_FOLDER}')}/{name}"


def scratch_for(context: ToolContext) -> Scratch:
    """Return this conversation's folders, making them if need be, and record that they are in use."""
    folder = scratch_folder(context)
    scratch = Scratch(f"{folder}/tmp", f"{folder}/cache")
    os.makedirs(folder, 0o700, exist_ok=True)
    os.utime(folder)
    for each in (scratch.tmp, scratch.cache):
        os.makedirs(each, 0o700, exist_ok=True)
    return scratch


def kept_in_tmp(context: PolicyContext) -> list[str]:
    """Return the paths below the machine's /tmp that stay themselves in the sandbox. Some may not exist."""
    rule = files.rule_for(context)
    paths = {rule.user_home, rule.home, rule.workspace, *files.granted_paths("write", context)}
    if context.workdir:
        paths.add(resolve(str(context.workdir)))
    return sorted(path for path in paths if path != TMP and within(path, TMP))


class TmpView:
    """Paths as a confined command sees them. What its /tmp lacks is looked for in the machine's."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context

    def locate(self, path: str, writing: bool) -> tuple[str, str]:
        """Return an absolute path with its links resolved, and where that lies on the machine."""
        name = resolve(path, lambda step: os.readlink(step if step == TMP else self._on_machine(step)))
        return name, self._on_machine(name, writing)

    def _on_machine(self, name: str, writing: bool = False) -> str:
        if not within(name, TMP) or any(within(name, kept) for kept in self._kept):
            return name
        # The deepest part of the path that exists decides, so a project in the machine's /tmp can be edited.
        part = name
        while part != TMP and not self._is_own(part):
            if os.path.isdir(part) or (part == name and not writing and os.path.lexists(part)):
                return name
            part = os.path.dirname(part)
        return self._own(name)

    def _own(self, name: str) -> str:
        return self._tmp + name.removeprefix(TMP)

    def _is_own(self, name: str) -> bool:
        # The folders above a kept path are in the sandbox's /tmp only to mount it on.
        is_above_kept = any(within(kept, name) for kept in self._kept)
        return not is_above_kept and os.path.lexists(self._own(name))

    @functools.cached_property
    def _kept(self) -> list[str]:
        # A granted path that the machine lacks is not mounted, so a command makes it in its own /tmp.
        kept = kept_in_tmp(self._context)
        return [path for path in kept if os.path.lexists(path) or not os.path.lexists(self._own(path))]

    @functools.cached_property
    def _tmp(self) -> str:
        return f"{scratch_folder(self._context)}/tmp"
