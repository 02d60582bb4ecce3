"""The former home of `cause_tracker`, until its users import that."""

from typing import Any

from hermes_gateway.extensions import cause_tracker
from hermes_gateway.extensions.cause_tracker import STRANGER, blocked

__all__ = ["STRANGER", "CauseTracker", "blocked"]


class CauseTracker(cause_tracker.CauseTracker):
    def __init__(self, core: Any, gateway: Any) -> None:
        self.__dict__ = core.causes.__dict__
