"""Every setting with its type and default. The field names are the keys of config.yaml."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from hermes_gateway.config.agent_style import AgentStyle
from hermes_gateway.config.amounts import Allowance, Count, Seconds
from hermes_gateway.config.browser import BrowserSettings
from hermes_gateway.config.code_execution import CodeExecutionSettings
from hermes_gateway.config.delegation import DelegationSettings
from hermes_gateway.config.display import Display
from hermes_gateway.config.internal_limits import InternalLimits
from hermes_gateway.config.mcp import McpServerSettings
from hermes_gateway.config.memory import CompressionSettings, ContextSettings, MemorySettings
from hermes_gateway.config.model import (
    FallbackSettings,
    ModelSettings,
    ProviderSettings,
    ServiceSettings,
)
from hermes_gateway.config.paths import Home
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.config.roles import Limits, RoleSettings
from hermes_gateway.config.skills import SkillSettings
from hermes_gateway.config.speech import SynthesisSettings, TranscriptionSettings, VoiceSettings
from hermes_gateway.config.traits import Traits
from hermes_gateway.config.vision import AuxiliarySettings
from hermes_gateway.config.web import Web


class Agent(AgentStyle, frozen=True):
    """The `agent` section: the limits of one turn, and the toolsets that are off."""

    max_turns: Count = 90
    api_max_retries: Allowance = 3
    gateway_timeout: Annotated[float, Meta(ge=0)] = 1800
    #: How long `clarify` waits for an answer. Zero or less is no limit.
    clarify_timeout: float = 3600
    disabled_toolsets: tuple[str, ...] = ()
    #: Tools or toolsets that every request holds in full, although they would be loaded on demand.
    preload_tools: tuple[str, ...] = ()


class Gateway(Struct, frozen=True):
    """The `gateway` section: load, shutdown and retries."""

    #: Turns that wait for an approval or for slow tools count towards neither this limit nor the next.
    max_concurrent_turns: Count = 256
    #: No turn starts while the histories of those that are running add up to this.
    max_history_mb: Annotated[float, Meta(gt=0)] = 6
    #: How long SIGTERM waits for running turns. The rest resume at the next start.
    drain_timeout: Annotated[float, Meta(ge=0)] = 1.0
    #: The longest wait between attempts to reach a platform.
    max_retry_delay: Seconds = 30
    boot_md: bool = True
    #: Seconds for which a fault must last before the home channel hears of it. Zero is never.
    fault_report_delay: Annotated[float, Meta(ge=0)] = 600


class SessionReset(Struct, frozen=True):
    """The `session_reset` section: when a conversation starts over by itself."""

    mode: Literal["none", "idle", "daily", "both"] = "none"
    idle_minutes: Annotated[float, Meta(gt=0)] = 1440
    at_hour: Annotated[int, Meta(ge=0, le=23)] = 4
    notify: bool = True


class Approvals(Struct, frozen=True):
    """The `approvals` section: when the agent must ask before it acts."""

    mode: Literal["smart", "manual", "off"] = "smart"
    #: In `manual` mode, commands that only read run unasked all the same, as they do in hermes-agent.
    trust_read_only: bool | None = None
    timeout: Seconds = 600
    cron_mode: Literal["deny", "approve"] = "deny"
    deny: tuple[str, ...] = ()
    destructive_slash_confirm: bool = False


class Terminal(Struct, frozen=True):
    cwd: str = ""
    timeout: Seconds = 180
    #: Secret variables that commands may see all the same.
    env_passthrough: tuple[str, ...] = ()
    #: False runs no command confined, so that all but those which only read need approval.
    sandbox: bool = True


class CheckpointSettings(Struct, frozen=True):
    """The `checkpoints` section: what is kept for /rollback."""

    enabled: bool = True
    #: For each folder.
    max_snapshots: Count = 20
    max_total_size_mb: Annotated[float, Meta(gt=0)] = 500
    max_file_size_mb: Annotated[float, Meta(gt=0)] = 10
    retention_days: Annotated[float, Meta(gt=0)] = 7


class ToolOutput(Struct, frozen=True):
    max_bytes: Count = 50_000


class Streaming(Struct, frozen=True):
    enabled: bool = False


class QuickCommand(Struct, frozen=True):
    """A slash command of the operator's, which runs a shell command or stands for another slash command."""

    type: Literal["exec", "alias"]
    command: str = ""
    target: str = ""
    description: str = ""

    def __post_init__(self) -> None:
        if not (self.command if self.type == "exec" else self.target):
            raise ValueError(f"it needs a `{'command' if self.type == 'exec' else 'target'}`. Add one.")


class Logging(Struct, frozen=True):
    level: Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"] = "INFO"
    max_size_mb: Annotated[float, Meta(gt=0)] = 5
    backup_count: Count = 3


class Plugins(Struct, frozen=True):
    #: None when the key is not written, which is not the same as an empty list.
    enabled: tuple[str, ...] | None = None
    disabled: tuple[str, ...] = ()
    entries: dict[str, dict[str, Any]] = {}
    hook_callback_timeout: Annotated[float, Meta(ge=0, le=600)] = 30


class Cron(Struct, frozen=True):
    script_timeout_seconds: Seconds = 3600


class Retention(Struct, frozen=True):
    event_days: Annotated[float, Meta(gt=0)] = 7
    max_events: Count = 1_000_000
    attachment_days: Annotated[float, Meta(gt=0)] = 30


class Metrics(Struct, frozen=True):
    enabled: bool = False
    port: Annotated[int, Meta(ge=0, le=65535)] = 9464


class Settings(Struct, frozen=True, kw_only=True):
    """All of config.yaml and .env, as loaded and checked at one moment."""

    # Not keys of config.yaml: the loader fills these in.
    home: Home
    #: `terminal.cwd` made absolute, or `workspace/` in the home folder.
    workspace: Path
    #: The process's environment, overridden by .env.
    environment: dict[str, str]
    #: config.yaml as it was read, variables expanded, for extensions that keep their own keys in it.
    raw: dict[str, Any]
    #: Things worth telling the operator that do not stop start-up, such as a near miss of a key.
    warnings: tuple[str, ...] = ()
    #: The traits of every built-in platform by name, whether or not it is switched on.
    platform_traits: dict[str, Traits] = {}

    #: The platforms that are switched on, by name.
    platforms: dict[str, PlatformSettings] = {}
    model: ModelSettings = ModelSettings()
    #: It includes the entries of `custom_providers`.
    providers: dict[str, ProviderSettings] = {}
    fallback_providers: tuple[FallbackSettings, ...] = ()
    #: An older name for `fallback_providers`. Its entries are tried last.
    fallback_model: tuple[FallbackSettings, ...] = ()
    auxiliary: AuxiliarySettings = AuxiliarySettings()
    stt: TranscriptionSettings = TranscriptionSettings()
    tts: SynthesisSettings = SynthesisSettings()
    voice: VoiceSettings = VoiceSettings()
    #: If it is empty, a model on this machine is used.
    embeddings: ServiceSettings = ServiceSettings()
    memory: MemorySettings = MemorySettings()
    context: ContextSettings = ContextSettings()
    compression: CompressionSettings = CompressionSettings()
    agent: Agent = Agent()
    delegation: DelegationSettings = DelegationSettings()
    gateway: Gateway = Gateway()
    session_reset: SessionReset = SessionReset()
    group_sessions_per_user: bool = True
    thread_sessions_per_user: bool = False
    approvals: Approvals = Approvals()
    command_allowlist: tuple[str, ...] = ()
    terminal: Terminal = Terminal()
    code_execution: CodeExecutionSettings = CodeExecutionSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()
    tool_output: ToolOutput = ToolOutput()
    #: For AGENTS.md and the like. Zero makes it depend on the model's window.
    context_file_max_chars: Allowance = 0
    file_read_max_chars: Count = 100_000
    platform_toolsets: dict[str, tuple[str, ...]] = {}
    display: Display = Display()
    streaming: Streaming = Streaming()
    quick_commands: dict[str, QuickCommand] = {}
    roles: dict[str, RoleSettings] = {}
    limits: Limits = Limits()
    #: An IANA name, known to exist. Empty is the machine's own zone.
    timezone: str = ""
    logging: Logging = Logging()
    cron: Cron = Cron()
    plugins: Plugins = Plugins()
    skills: SkillSettings = SkillSettings()
    #: Shell hooks and outbound webhooks. Their loaders check each entry, so one bad entry stops no other.
    hooks: dict[str, Any] = {}
    mcp_servers: dict[str, McpServerSettings] = {}
    web: Web = Web()
    browser: BrowserSettings = BrowserSettings()
    retention: Retention = Retention()
    metrics: Metrics = Metrics()
    internal_limits: InternalLimits = InternalLimits()

    def traits_of(self, platform: str) -> Traits:
        """The traits of a platform. One that a plugin provides is an ordinary chat service."""
        return self.platform_traits.get(platform) or Traits()

    def streams_on(self, platform: str) -> bool:
        """Whether replies on that platform are shown while they are being written."""
        own = self.display.platforms.get(platform)
        return self.streaming.enabled if own is None or own.streaming is None else own.streaming

    def is_set(self, variable: str) -> bool:
        """Whether a variable that is a switch, such as HERMES_SAFE_MODE, is on."""
        return self.environment.get(variable, "").strip().lower() in ("1", "true", "yes", "on")
