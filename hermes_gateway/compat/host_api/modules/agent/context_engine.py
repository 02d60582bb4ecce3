"""The base class of a context engine. Each session gets its own copy."""

from abc import ABC, abstractmethod
from typing import Any

Json = dict[str, Any]


class ContextEngine(ABC):
    """Decides when a conversation is too long for the model, and shortens it."""

    last_prompt_tokens = last_completion_tokens = last_total_tokens = 0
    threshold_tokens = context_length = compression_count = 0
    threshold_percent = 0.75
    protect_first_n = 3
    protect_last_n = 6

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def update_from_response(self, usage: Json) -> None: ...

    @abstractmethod
    def should_compress(self, prompt_tokens: int | None = None) -> bool: ...

    @abstractmethod
    def compress(
        self,
        messages: list[Json],
        current_tokens: int | None = None,
        focus_topic: str | None = None,
        force: bool = False,
        memory_context: str = "",
    ) -> list[Json]: ...

    def update_model(
        self,
        model: str,
        context_length: int,
        base_url: str = "",
        api_key: str = "",
        provider: str = "",
        api_mode: str = "",
    ) -> None:
        self.context_length = context_length
        self.threshold_tokens = int(context_length * self.threshold_percent)

    def should_compress_preflight(self, messages: list[Json]) -> bool:
        return False

    def has_content_to_compress(self, messages: list[Json]) -> bool:
        return True

    def get_tool_schemas(self) -> list[Json]:
        return []

    def handle_tool_call(self, name: str, args: Json, **kwargs: Any) -> str:
        raise NotImplementedError(f"{self.name} offers {name} but does not define handle_tool_call")

    def on_session_start(self, session_id: str, **kwargs: Any) -> None:
        return None

    def on_session_end(self, session_id: str, messages: list[Json]) -> None:
        return None

    def on_session_reset(self) -> None:
        self.last_prompt_tokens = self.last_completion_tokens = self.last_total_tokens = 0
        self.compression_count = 0

    def get_status(self) -> Json:
        names = ("last_prompt_tokens", "threshold_tokens", "context_length", "compression_count")
        used = min(100, 100 * self.last_prompt_tokens / self.context_length) if self.context_length else 0
        return {name: getattr(self, name) for name in names} | {"usage_percent": used}
