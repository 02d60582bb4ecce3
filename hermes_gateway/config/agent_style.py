"""The keys of the `agent` section about the model's manner: its personality, and how hard it thinks."""

from typing import Literal

from msgspec import Struct

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"]


class Personality(Struct, frozen=True):
    """An entry of `agent.personalities` that is more than a text."""

    system_prompt: str = ""
    tone: str = ""
    style: str = ""
    #: Shown in the list of personalities, and not to the model.
    description: str = ""

    @property
    def text(self) -> str:
        parts = (
            self.system_prompt.strip(),
            self.tone and f"Tone: {self.tone}",
            self.style and f"Style: {self.style}",
        )
        return "\n".join(filter(None, parts))


class AgentStyle(Struct, frozen=True, kw_only=True):
    """The part of the `agent` section that /personality and /reasoning read and change."""

    #: Added to the system prompt of every chat.
    system_prompt: str = ""
    personalities: dict[str, Personality | str] = {}
    #: None leaves it to the model.
    reasoning_effort: Effort | None = None
    #: By the name of a model, with or without its vendor's prefix.
    reasoning_overrides: dict[str, Effort | None] = {}

    def personalities_by_name(self) -> dict[str, Personality]:
        return {
            name.strip().lower(): Personality(entry) if isinstance(entry, str) else entry
            for name, entry in self.personalities.items()
        }

    def effort_for(self, model: str) -> str:
        """Return the configured effort for a model, or an empty string if there is none."""
        overrides = {name: effort for name, effort in self.reasoning_overrides.items() if effort}
        alike = (effort for name, effort in overrides.items() if _bare(name) == _bare(model))
        return overrides.get(model) or next(alike, self.reasoning_effort or "")


def _bare(model: str) -> str:
    # Routers write `anthropic/claude-opus-4.5` for what its vendor calls `claude-opus-4-5`.
    return model.rpartition("/")[2].strip().lower().replace(".", "-")
