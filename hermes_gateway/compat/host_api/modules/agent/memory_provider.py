"""The base class of a memory provider that follows each conversation. Each session gets its own copy."""

from abc import ABC, abstractmethod
from typing import Any

Json = dict[str, Any]


class MemoryProvider(ABC):
    """Is told of each turn, and may add to the prompt and offer tools. Four members are required."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def is_available(self) -> bool: ...

    @abstractmethod
    def initialize(self, session_id: str, **kwargs: Any) -> None: ...

    @abstractmethod
    def get_tool_schemas(self) -> list[Json]: ...

    def handle_tool_call(self, tool_name: str, args: Json, **kwargs: Any) -> str:
        raise NotImplementedError(f"{self.name} offers {tool_name} but does not define handle_tool_call")

    def system_prompt_block(self) -> str:
        return ""

    def prefetch(self, query: str, *, session_id: str = "") -> str:
        return ""

    def on_pre_compress(self, messages: list[Json]) -> str:
        return ""

    def get_config_schema(self) -> list[Json]:
        return []

    def backup_paths(self) -> list[str]:
        return []

    def _ignore(self, *args: Any, **kwargs: Any) -> None:
        return None

    on_turn_start = sync_turn = queue_prefetch = on_memory_write = on_delegation = _ignore
    on_session_end = on_session_switch = save_config = shutdown = _ignore
