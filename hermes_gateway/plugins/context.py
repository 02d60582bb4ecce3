"""The `ctx` that a plugin's `register` is given. Every member is safe from any thread or loop."""

from __future__ import annotations

import re
import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Generator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from hermes_gateway.chat.commands.command import Command
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.extensions.runtime.cross_thread import blocking
from hermes_gateway.extensions.runtime.hosted import read_schema
from hermes_gateway.extensions.sender import Sender
from hermes_gateway.extensions.signatures import keywords_of
from hermes_gateway.hooks.options import Options
from hermes_gateway.outside_json import fix_surrogates
from hermes_gateway.plugins import callbacks, middleware
from hermes_gateway.plugins.commands import CliCommand, run_slash_command
from hermes_gateway.plugins.interfaces import DispatchObjects, GatewayState, Llm, ToolCaller
from hermes_gateway.plugins.manifest import options_in
from hermes_gateway.plugins.models import provider_of
from hermes_gateway.plugins.platforms import PlatformRegistration, PluginPlatform
from hermes_gateway.plugins.plugin import Plugin
from hermes_gateway.plugins.state import PluginState
from hermes_gateway.plugins.tools import PluginTool
from hermes_gateway.store.database import Database
from hermes_gateway.tools.mcp import schemas as mcp_schemas

MAX_SECTION_CHARACTERS = 4000
MAX_CACHED_SECTIONS = 1024
#: These belong to features of hermes-agent that a gateway of this size does not have.
NOT_OFFERED = frozenset(
    f"register_{what}"
    for what in (
        "auxiliary_task",
        "browser_provider",
        "dashboard_auth_provider",
        "image_gen_provider",
        "secret_source",
        "slack_action_handler",
        "transcription_provider",
        "tts_provider",
        "video_gen_provider",
        "web_search_provider",
    )
)


class SendReceipt(dict[str, Any]):
    """What `ctx.send` returns. The message is stored already, but async code may await this all the same."""

    def __await__(self) -> Generator[None, None, SendReceipt]:
        yield from ()
        return self


class PluginContext:
    """What a plugin uses to register what it adds, and to reach the gateway.

    docs/reference/plugins.md describes each member. Names and parameters follow hermes-agent's, so some
    parameters are accepted and not used.
    """

    def __init__(
        self,
        plugin: Plugin,
        *,
        database: Database,
        messenger: Sender,
        extensions: ExtensionManager,
        gateway: GatewayState | None,
        built_in_cli_commands: Collection[str],
        llm: Llm,
        call_tool: ToolCaller,
        dispatch_objects: DispatchObjects,
        make_platform: Callable[[Plugin, PlatformRegistration], PluginPlatform],
    ) -> None:
        self._plugin = plugin
        self._messenger = messenger
        self._extensions = extensions
        self._gateway = gateway
        self._built_in_cli_commands = built_in_cli_commands
        self._call_tool = call_tool
        self._dispatch_objects = dispatch_objects
        self._make_platform = make_platform
        self.manifest = plugin.found.manifest
        self.profile_name = plugin.settings.now.home.profile
        self.state = PluginState(self.manifest.key, database, plugin.loop)
        self.llm = llm

    def register_hook(self, hook_name: str, callback: Callable[..., object], **options: Any) -> None:
        """Call `callback` with the keys of each such event, as keyword arguments.

        `options` are those of the manifest: `when`, `timeout`, `fail_closed`, `durable` and `enabled`.
        """
        plugin, location = self._plugin, _call_site()
        if not callable(callback):
            raise TypeError(f"register_hook({hook_name!r}, ...) needs a function. Pass it without ().")
        for name in options.keys() - set(Options.__struct_fields__):
            plugin.report(f"{location}: register_hook has no option `{name}`, so it has no effect.")
        if lacking := callbacks.missing_parameters(callback, hook_name):
            plugin.report(
                f"{location}: {hook_name} has no {', '.join(lacking)}, so the callback gets None for that. "
                "`hermes hooks events` lists the keys."
            )
        function = callbacks.with_keywords(callback, hook_name, self._dispatch_objects)
        plugin.subscribe(
            hook_name, function, callback, options_in(options, f"{location}: register_hook"), location
        )

    def register_tool(
        self,
        name: str,
        toolset: Any = "",
        schema: Any = None,
        handler: Any = None,
        check_fn: Callable[[], object] | None = None,
        requires_env: Sequence[str] | None = None,
        is_async: bool = False,
        description: str = "",
        emoji: str = "",
        override: bool = False,
    ) -> None:
        """Offer the model a tool. `register_tool(name, schema, handler)` works too."""
        if isinstance(toolset, dict):
            toolset, schema, handler = "", toolset, handler or schema
        if not isinstance(schema, dict) or not callable(handler):
            raise TypeError(f"register_tool({name!r}, ...) needs a dict as schema and a function as handler.")
        shape = read_schema(name, schema, description)
        tool = PluginTool(self._plugin, shape, toolset or self.manifest.name, handler, override)
        if check_fn or requires_env:
            tool.offer_while(check_fn, requires_env or ())
        self._plugin.provide("tools", tool, name)

    def register_command(
        self, name: str, handler: Callable[[str], object], description: str = "", args_hint: str = ""
    ) -> None:
        """Add a slash command. `handler` takes the text after the name, and returns the reply."""
        plugin = self._plugin
        name = name.strip().lstrip("/").lower().replace(" ", "-")
        taken = self._gateway.find_command(name) if self._gateway else None
        if not re.fullmatch(r"[a-z][\w-]{0,63}", name):
            plugin.report(f"{_call_site()}: nobody can type /{name}. Use letters, digits, _ and -.")
        elif taken and taken not in self._own_commands():
            plugin.report(f"{_call_site()}: there is already a command /{name}. Choose another name.")
        else:
            run = partial(run_slash_command, plugin, handler)
            plugin.provide(
                "commands", Command(name, description or name, run, args_hint=args_hint), f"/{name}"
            )

    def register_cli_command(
        self,
        name: str,
        help: str = "",
        setup_fn: Callable[[Any], object] | None = None,
        handler_fn: Callable[[Any], object] | None = None,
        description: str = "",
    ) -> None:
        """Add `hermes NAME`. `setup_fn` is given an argparse parser, and `handler_fn` what that parsed."""
        if name in self._built_in_cli_commands:
            self._plugin.report(f"{_call_site()}: `hermes {name}` is built in. Choose another name.")
        else:
            command = CliCommand(name, description or help, setup_fn, handler_fn, self._plugin)
            self._plugin.provide("cli_commands", command, name)

    def register_skill(self, name: str, path: str | Path, description: str = "") -> None:
        """Add the skill `PLUGIN:NAME`. A relative path starts at the plugin's folder."""
        path = Path(self.manifest.path, path)
        if not (path / "SKILL.md" if path.is_dir() else path).is_file():
            raise FileNotFoundError(f"The skill {name} has no file at {path}.")
        name = f"{self.manifest.name}:{name}"
        self._plugin.provide("skills", (name, path, description), name)

    def register_system_prompt_section(self, id: str, content: Any, **_placement: Any) -> None:
        """Add text to the system prompt. A function is called once per session, to keep it cacheable."""
        if not callable(content):
            self._plugin.provide("prompt_sections", lambda _session: _section(content), id)
            return
        texts: OrderedDict[str, str] = OrderedDict()
        takes_session = bool(keywords_of(content)[0])

        def render(_name: str, payload: dict[str, Any]) -> object:
            def keep(text: object) -> None:
                texts[payload["session_id"]] = _section(text or "")
                if len(texts) > MAX_CACHED_SECTIONS:
                    texts.popitem(last=False)

            if payload["session_id"] in texts:
                return None
            session = {key: payload[key] for key in ("session_id", "model", "platform")}
            return callbacks.then(content(session) if takes_session else content(), keep)

        self._plugin.subscribe("pre_llm_call", render, content, {"durable": False}, _call_site())
        self._plugin.provide("prompt_sections", texts.get, id)

    def register_memory_provider(self, provider: object) -> None:
        self._plugin.claim_credentials()
        self._plugin.provide("memory_providers", provider)

    def register_context_engine(self, engine: object) -> None:
        if "context_engines" in self._plugin.extension.provides:
            self._plugin.report(f"{_call_site()}: only a plugin's first context engine is kept.")
        else:
            self._plugin.claim_credentials()
            self._plugin.provide("context_engines", engine)

    def register_model_provider(self, name: str, **details: Any) -> None:
        provider = provider_of(self._plugin, **details)
        self._plugin.claim_credentials(*provider.key_envs)
        self._plugin.provide("model_providers", (name.lower(), provider), name)

    def register_middleware(self, kind: str, callback: Callable[..., Any]) -> None:
        middleware.register(self._plugin, kind, callback, _call_site())

    def register_platform(
        self,
        name: str,
        label: str,
        adapter_factory: Callable[..., Any],
        check_fn: Callable[[], object] | None = None,
        validate_config: Callable[[Any], object] | None = None,
        required_env: Sequence[str] | None = None,
        install_hint: str = "",
        **extra: Any,
    ) -> None:
        """Add a chat platform. Its adapter is built when the gateway starts, if the platform is on."""
        registration = PlatformRegistration(
            name=name.lower(),
            adapter_factory=adapter_factory,
            check=check_fn,
            validate_config=validate_config,
            required_env=tuple(required_env or ()),
            install_hint=install_hint,
            extra=extra,
        )
        platform = self._make_platform(self._plugin, registration)
        platform.report_problems()
        self._plugin.claim_credentials(*registration.required_env)
        self._plugin.provide("platforms", platform, name)

    def on_unload(self, callback: Callable[[], object]) -> None:
        """Call `callback` before this version is replaced or removed, and when the gateway stops."""
        self._plugin.on_unload.append(callback)
        self._plugin.extension.unload = self._plugin.unload

    def get_config(self, key: str, default: Any = None) -> Any:
        """Read a dotted key under `plugins.entries.PLUGIN.settings` in config.yaml."""
        return self._plugin.own_settings.get(key, default)

    def set_config(self, key: str, value: Any) -> None:
        """Write such a key. Unlike an edit by anyone else, this does not reload the plugin."""
        self._plugin.own_settings.set(key, value)

    def has_plugin(self, name: str) -> bool:
        """Whether a plugin of this name is there, switched on and not broken."""
        others = [entry.slot.extension for entry in list(self._extensions.entries.values())]
        return any(
            it.kind == "plugin" and name in (it.id, it.name) and not (it.disabled or it.error)
            for it in others
        )

    def has_capability(self, name: str) -> bool:
        """Whether the operator has granted it in this plugin's entry in config.yaml."""
        entry = self._plugin.found.entry
        if name == "tools.override":
            return entry.get("allow_tool_override") is True
        return name in (entry.get("granted_capabilities") or ())

    def send(self, target: str, text: str) -> SendReceipt:
        """Send a message, and return once it is stored. An empty target is the home channel."""
        return SendReceipt(blocking(self._plugin.loop, self._messenger.send(target, text, "extension")))

    def dispatch_tool(self, tool_name: str, args: dict[str, Any], **_about: Any) -> str:
        """Run a tool unattended, with the rights of whoever caused the call, and return its result."""
        return self._call_tool(tool_name, args, self._plugin.extension.key)

    def call_mcp(self, server: str, tool: str, arguments: dict[str, Any] | None = None, **_: Any) -> Any:
        answer = msgspec.json.decode(self.dispatch_tool(mcp_schemas.tool_name(server, tool), arguments or {}))
        return {"ok": not answer.get("error"), **answer}

    def inject_message(self, content: str, role: str = "user", **_where: Any) -> bool:
        self._plugin.report(
            f"{_call_site()}: inject_message does nothing here. Use ctx.send, or pre_llm_call."
        )
        return False

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name not in NOT_OFFERED:
            raise AttributeError(f"ctx has no `{name}`. docs/reference/plugins.md lists what it has.")
        return lambda *_, **__: self._plugin.report(f"{_call_site()}: {name} has no effect in this gateway.")

    def _own_commands(self) -> list[Command]:
        """Return the commands of the version that this one replaces, whose names it may take over."""
        entry = self._extensions.entries.get(self._plugin.extension.key)
        return entry.slot.extension.provides.get("commands", []) if entry else []


def _section(content: object) -> str:
    return fix_surrogates(str(content))[:MAX_SECTION_CHARACTERS]


def _call_site() -> str:
    """Return the file and line from which the plugin called a member of `ctx`."""
    frame = sys._getframe(2)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
