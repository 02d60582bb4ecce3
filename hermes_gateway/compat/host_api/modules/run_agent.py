"""Running the agent from an extension."""

from collections.abc import Mapping, Sequence
from typing import Any

from hermes_gateway.compat.host_api.installed import host
from hermes_gateway.compat.host_api.waiting import wait_for


class AIAgent:
    """Each call is an unattended conversation of its own. Options that mean nothing here are accepted."""

    def __init__(self, base_url: str | None = None, api_key: str | None = None, **options: Any) -> None:
        self._options = options | {"base_url": base_url, "api_key": api_key}
        # An executor may call `chat` with no frame of the extension on its stack.
        self._creator = host().causes.caller()
        self.model = options.get("model") or ""
        self.session_id = ""

    def run_conversation(
        self,
        user_message: str,
        system_message: str | None = None,
        conversation_history: Sequence[Mapping[str, Any]] | None = None,
        task_id: str | None = None,
        **_: Any,
    ) -> dict[str, Any]:
        def keep_session_id(session_id: str) -> None:
            self.session_id = session_id

        caller = host().causes.caller() or self._creator
        options = self._options | {"model": self.model}
        work = (
            host()
            .agent_calls()
            .converse(
                caller,
                user_message,
                system_message or "",
                conversation_history or (),
                options,
                keep_session_id,
            )
        )
        return wait_for(host().loop, host().causes, work)

    def chat(self, message: str, **_: Any) -> str:
        return str(self.run_conversation(message)["final_response"])

    def close(self) -> None:
        """Do nothing, since nothing is held between calls."""
