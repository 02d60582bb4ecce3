"""Choices made in hermes-agent that config.yaml alone would get wrong here.

The same lines may have been written for this gateway, and then mean what they say. So they are changed only
in a home that hermes-agent wrote, and only while they cannot have been written for this gateway.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.config.convert import Keys, plain_key
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.edit import Changes, dotted
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.config.settings import Agent, Settings
from hermes_gateway.config.text_file import read_text
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store import state, turns
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.system.health import Finding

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
#: Variables that hermes-agent takes in place of a setting, with the values that the setting can have.
_VARIABLES: dict[str, tuple[tuple[str, str], range]] = {
    "HERMES_MAX_ITERATIONS": (("agent", "max_turns"), range(1, 1 << 31)),
    "HERMES_AGENT_TIMEOUT": (("agent", "gateway_timeout"), range(1 << 31)),
    "TERMINAL_TIMEOUT": (("terminal", "timeout"), range(1, 1 << 31)),
    "SESSION_IDLE_MINUTES": (("session_reset", "idle_minutes"), range(1, 1 << 31)),
    "SESSION_RESET_HOUR": (("session_reset", "at_hour"), range(24)),
}


@dataclass(frozen=True)
class Correction:
    """One value that `hermes migrate` writes into config.yaml."""

    area: str
    keys: Keys
    value: bool | int
    #: What is wrong without it, as a sentence.
    cause: str
    #: What holds with it, and how to undo that.
    effect: str


class MigratedSettings:
    """Compares config.yaml with what its owner chose in hermes-agent."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        home = settings.home
        self._is_inherited = "_config_version" in settings.raw or any(
            (home.root / name).exists() for name in ("state.db", ALLOWLIST)
        )
        self._allowed_before: list[list[str]] | None = None
        self._first_turn_at: float | None = None
        if home.database.exists():
            with contextlib.closing(connect(home.database)) as database:
                self._allowed_before = state.get(database, *_RECORD)
                self._first_turn_at = turns.first_started_at(database)

    @property
    def is_first_use(self) -> bool:
        """Whether hermes-agent wrote this home, and nothing has been answered here yet."""
        return self._is_inherited and self._first_turn_at is None

    def corrections(self) -> list[Correction]:
        """Return the values that `hermes migrate` would write into config.yaml."""
        found = [] if self._hooks_may_be_ours else list(self._hooks_without_consent())
        # Whoever has had turns here may have chosen a setting for what it means here.
        if not self.is_first_use or self._allowed_before is not None:
            return found
        found += [*self._variables(), *self._retries()]
        if self._asks_about_everything:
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
        """Yield a warning for each correction, and for each choice that only the owner can make."""
        corrections = self.corrections()
        for each in corrections:
            cure = f"`hermes migrate` sets {dotted(each.keys)} to {str(each.value).lower()}."
            yield Finding("warning", each.area, f"{each.cause} {cure}")
        for each in self._undecided_hooks():
            cure = (
                "It may have been added here, so it stays on. Write `enabled: true` or `false` in its entry."
            )
            yield Finding("warning", each.area, f"{each.cause} {cure}")
        if self._asks_about_everything and not any(each.area == "approvals" for each in corrections):
            text = (
                "approvals.mode is manual, so even `ls` asks, unlike in hermes-agent. "
                "`hermes config set approvals.trust_read_only true` changes that, and `false` keeps it."
            )
            yield Finding("warning", "approvals", text)

    def apply(self) -> list[Correction]:
        """Save the corrections together, remember that this home has been taken over, and return them."""
        home, corrections = self._settings.home, self.corrections()
        is_settled = self._is_inherited and not self._undecided_hooks()
        if corrections:
            Changes(config={each.keys: each.value for each in corrections}).save(home, load_settings)
        if is_settled:
            with contextlib.closing(connect(home.database)) as database:
                transact(database, [state.put(*_RECORD, self._allowed_hooks())])
        return corrections

    @property
    def _asks_about_everything(self) -> bool:
        approvals = self._settings.approvals
        return approvals.mode == "manual" and approvals.trust_read_only is None

    @property
    def _hooks_may_be_ours(self) -> bool:
        """Whether config.yaml was saved since this gateway began to serve, with no record of what it held."""
        if self._allowed_before is not None or self._first_turn_at is None or not self._settings.hooks:
            return False
        return self._settings.home.config.stat().st_mtime > self._first_turn_at

    def _undecided_hooks(self) -> list[Correction]:
        """Return hooks without consent that may have been added here. Only their owner may turn them off."""
        return list(self._hooks_without_consent()) if self._hooks_may_be_ours else []

    def _variables(self) -> Iterator[Correction]:
        settings = self._settings
        for variable, (keys, valid) in _VARIABLES.items():
            text = settings.environment.get(variable, "").strip()
            if text.isdecimal() and int(text) in valid and not _is_written(settings.raw, *keys):
                cause = f"{variable} is not read here."
                yield Correction("config", keys, int(text), cause, f"{dotted(keys)} now has its value.")

    def _retries(self) -> Iterator[Correction]:
        # hermes-agent writes its default into every file, so that value is nobody's choice.
        if (attempts := self._settings.agent.api_max_retries) not in (0, Agent().api_max_retries):
            yield Correction(
                "config",
                ("agent", "api_max_retries"),
                attempts - 1,
                "agent.api_max_retries counts the first attempt in hermes-agent, and here does not.",
                f"It is now {attempts - 1}, which makes as many attempts as before.",
            )

    def _hooks_without_consent(self) -> Iterator[Correction]:
        settings = self._settings
        accepts_all = str(settings.raw.get("hooks_auto_accept")).strip().lower() in ("true", "yes", "on", "1")
        if accepts_all or settings.is_set("HERMES_ACCEPT_HOOKS") or not self._is_inherited:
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
        """Return what identifies a shell hook. Secrets are masked, since it is shown and stored."""
        return [str(event), Secrets(self._settings).mask(str(command or "").strip())]


def _is_written(raw: dict[str, Any], section: str, key: str) -> bool:
    """Whether config.yaml sets a key: in its section, at the top, or in that section under `gateway`."""
    gateway = raw.get("gateway")
    places = (raw.get(section), raw, gateway.get(section) if isinstance(gateway, dict) else None)
    return any(isinstance(place, dict) and key in map(plain_key, place) for place in places)
