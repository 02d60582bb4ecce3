"""The `delegation` section of config.yaml."""

from typing import Annotated

from msgspec import Meta

from hermes_gateway.config.agent_style import Effort
from hermes_gateway.config.amounts import Allowance, Count
from hermes_gateway.config.model import ServiceSettings


class DelegationSettings(ServiceSettings, frozen=True):
    """The limits on the children that `delegate_task` starts, and their model if not their parent's."""

    #: The most tasks in one call, and the most calls that one conversation has running in the background.
    max_concurrent_children: Count = 3
    #: With 1, no child has children.
    max_spawn_depth: Allowance = 1
    orchestrator_enabled: bool = True
    max_iterations: Count = 50
    #: None is the parent's.
    reasoning_effort: Effort | None = None
    #: For these two, zero means no limit.
    max_summary_chars: Allowance = 24_000
    child_timeout_seconds: Annotated[float, Meta(ge=0)] = 0
    #: A child is given a yes wherever the person, who could give one, would be asked.
    subagent_auto_approve: bool = False
