"""The tasks that run for as long as the gateway does."""

import asyncio
import contextvars
from collections.abc import Coroutine
from typing import Any

from hermes_gateway.system.health import Faults
from hermes_gateway.system.tasks import TaskSet


class GatewayTasks(TaskSet):
    """The gateway's own tasks. Nothing restarts one that fails, so `status` shows its failure as a fault."""

    def __init__(self, faults: Faults) -> None:
        super().__init__()
        self._faults = faults

    def spawn(self, work: Coroutine[Any, Any, None], **log_fields: object) -> None:
        """Run `work` until the gateway stops. It inherits nothing from the task that happens to start it."""

        def report_failure(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._faults.report(name, f"It ended with {error!r}. Run `hermes gateway restart`.")

        name = getattr(work, "__qualname__", "task")
        self.start(work, context=contextvars.Context(), **log_fields).add_done_callback(report_failure)
