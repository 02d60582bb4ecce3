"""Choices made in hermes-agent that config.yaml alone would get wrong here: shell hooks and approvals.

The same lines may have been written for this gateway, and then mean what they say. So they are changed only
in a home that hermes-agent wrote, and only by the first `hermes migrate`.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.config.convert import Keys, plain_key
from hermes_gateway.config.edit import Changes, dotted
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.text_file import read_text
from hermes_gateway.service.checks import Finding
from hermes_gateway.store import state, turns
from hermes_gateway.store.connection import connect, transact

ALLOWLIST = "shell-hooks-allowlist.json"
#: The owner and key under which `migrate` stores the shell hooks that had consent when it last ran.
_RECORD = ("migrate.choices", "allowed_hooks")
#: hermes-agent asks about a shell hook on these events. One on any other was written for this gateway.
_EVENTS = {
    *("pre_tool_call", "post_tool_call", "pre_llm_call", "post_llm_call", "pre_verify"),
    *("transform_terminal_output", "transform_tool_result", "transform_llm_output"),
    *("pre_api_request", "post_api_request", "api_request_error", "pre_gateway_dispatch"),
    *("on_session_start", "on_session_end", "on_session_finalize", "on_session_reset"),
    *("subagent_start", "subagent_stop", "pre_approval_request", "post_approval_response"),
}


@dataclass(frozen=True)
class Correction:
    """One value that `hermes migrate` writes into config.yaml."""

    area: str
    keys: Keys
    value: bool
    #: What is wrong without it, as a sentence.
    cause: str
    #: What holds with it, and how to undo that.
    effect: str


class Choices:
    """Compares config.yaml with what its owner chose in hermes-agent."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        home = settings.home
        self._is_inherited = "_config_version" in settings.raw or any(
            (home.root / name).exists() for name in ("state.db", ALLOWLIST)
        )
        self._allowed_before: list[list[str]] | None = None
        self._has_served = False
        if home.database.exists():
            with contextlib.closing(connect(home.database)) as database:
                self._allowed_before = state.get(database, *_RECORD)
                self._has_served = bool(turns.up_to(database, turns.LAST, 1))

    def corrections(self) -> list[Correction]:
        if not self._is_inherited:
            return []
        found = list(self._hooks_without_consent())
        # Whoever has had turns here in manual mode may have chosen it for what it means here.
        if self._asks_about_everything and self._allowed_before is None and not self._has_served:
            found.append(
                Correction(
                    "approvals",
                    ("approvals", "trust_read_only"),
                    True,
                    "approvals.mode is manual, which lets harmless commands run in hermes-agent "
                    "and here makes even `ls` ask.",
                    "Commands that only read now run unasked, and you decide on all others. "
                    "To be asked about those too, set approvals.trust_read_only to false.",
                )
            )
        return found

    def findings(self) -> Iterator[Finding]:
        corrections = self.corrections()
        for each in corrections:
            cure = f"`hermes migrate` sets {dotted(each.keys)} to {str(each.value).lower()}."
            yield Finding("warning", each.area, f"{each.cause} {cure}")
        if self._asks_about_everything and not any(each.area == "approvals" for each in corrections):
            text = (
                "approvals.mode is manual, so even `ls` asks, unlike in hermes-agent. "
                "`hermes config set approvals.trust_read_only true` changes that, and `false` keeps it."
            )
            yield Finding("warning", "approvals", text)

    def apply(self) -> list[Correction]:
        """Saves the corrections together, and remembers that this home has been taken over."""
        home, corrections = self._settings.home, self.corrections()
        if corrections:
            Changes(config={each.keys: each.value for each in corrections}).save(home)
        if self._is_inherited:
            with contextlib.closing(connect(home.database)) as database:
                transact(database, [state.put(*_RECORD, self._allowed_hooks())])
        return corrections

    @property
    def _asks_about_everything(self) -> bool:
        approvals = self._settings.approvals
        return approvals.mode == "manual" and approvals.trust_read_only is None

    def _hooks_without_consent(self) -> Iterator[Correction]:
        settings = self._settings
        accepts_all = str(settings.raw.get("hooks_auto_accept")).strip().lower() in ("true", "yes", "on", "1")
        if accepts_all or settings.is_set("HERMES_ACCEPT_HOOKS"):
            return
        allowed = self._allowed_hooks()
        for event, entries in settings.hooks.items():
            for index, entry in enumerate(entries if event in _EVENTS and isinstance(entries, list) else ()):
                # hermes-agent knows no `enabled`, so an entry that has it was decided on here.
                if not isinstance(entry, dict) or "enabled" in map(plain_key, entry):
                    continue
                hook = self._identity(event, entry.get("command"))
                # After the first run, a hook that is new was added here, unless its consent was revoked.
                is_theirs = self._allowed_before is None or hook in self._allowed_before
                if hook[1] and hook not in allowed and is_theirs:
                    yield Correction(
                        "hooks",
                        ("hooks", event, index, "enabled"),
                        False,
                        f"The shell hook `{hook[1]}` on {event} has no consent in hermes-agent: "
                        "it was refused, revoked or never confirmed. Here it would run.",
                        "It is switched off. To use it, change its `enabled` to true in config.yaml.",
                    )

    def _allowed_hooks(self) -> list[list[str]]:
        try:
            document = outside_json.decode(read_text(self._settings.home.root / ALLOWLIST, missing_ok=True))
        except (ConfigError, msgspec.DecodeError):
            return []  # To hermes-agent too, a list that cannot be read allows nothing.
        entries = document.get("approvals") if isinstance(document, dict) else None
        sections = (each for each in entries if isinstance(each, dict)) if isinstance(entries, list) else ()
        return [self._identity(each.get("event"), each.get("command")) for each in sections]

    def _identity(self, event: object, command: object) -> list[str]:
        """Without secrets, since it is shown and stored."""
        return [str(event), Secrets(self._settings).mask(str(command or "").strip())]
