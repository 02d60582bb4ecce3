"""Understanding the command lines of hermes-agent.

A command that has an equivalent here is translated into it. Any other gets advice on what to do instead.
"""

from collections.abc import Container, Sequence

import click

#: Commands of hermes-agent, each with its equivalent here. The rest of the command line is passed on.
SAME_AS = {
    "help": "--help",
    "status": "gateway status",
    "version": "--version",
    "config check": "doctor --offline",
    "config env-path": "config path --env",
    "cron add": "cron create",
    "cron delete": "cron remove",
    "cron rm": "cron remove",
    "cron runs": "cron history",
    "gateway setup": "setup",
    "hooks ls": "hooks list",
    "logs agent": "logs",
    "logs errors": "logs --level warning",
    "logs gateway": "logs",
    "mcp ls": "mcp list",
    "plugins ls": "plugins list",
    "plugins rm": "plugins remove",
    "plugins uninstall": "plugins remove",
    "setup gateway": "setup",
    "setup model": "setup --platform none",
}

_CHANGE_SETTINGS = "`hermes config show` lists the settings, and `hermes config set KEY VALUE` changes one."
_EDIT_CONFIG = "Edit the file that `hermes config path` names. A running gateway applies it when you save."
_PLATFORMS = (
    "Telegram, Discord, Feishu and DingTalk are built in: run `hermes setup`. Plugins can add others."
)
_PROFILES = "A profile is a folder in ~/.hermes/profiles. `hermes --profile NAME setup` makes one."
_SYSTEM_SERVICE = "The gateway runs as a user service, which `hermes gateway install` sets up."

#: Commands of hermes-agent that have no equivalent. Commas separate those that get the same advice.
_ADVICE = {
    "model": "Choose one with `hermes setup --platform none`, or `hermes config set model.default NAME`.",
    "auth, login, logout, portal, secrets": (
        "Providers are reached with API keys, which are kept in .env. `hermes setup` asks for one."
    ),
    "fallback": "List the models under `fallback_providers` in config.yaml. See docs/reference/models.md.",
    "tools, setup tools": "Use the setting `agent.disabled_toolsets`. See docs/reference/tools.md.",
    "skills, bundles, curator": "A skill is a folder in the home's skills/. See docs/guides/skills.md.",
    "memory": "Run `hermes config set memory.provider NAME`. docs/reference/memory.md lists the providers.",
    "webhook": "List the routes under `platforms.webhook` in config.yaml. See docs/guides/webhooks.md.",
    "slack, whatsapp, whatsapp-cloud, gateway enroll": _PLATFORMS,
    "profile, gateway list": _PROFILES,
    "insights, prompt-size, sessions stats": "`hermes usage` shows the tokens used.",
    "debug, dump, security": "`hermes doctor` checks the set-up, and its output is safe to share.",
    "import": "`hermes restore ARCHIVE` brings back what `hermes backup` wrote.",
    "update": "Upgrade with pip, then run `hermes gateway restart`. See docs/guides/service.md.",
    "uninstall": "`hermes gateway uninstall` removes the service. Then remove the package with pip.",
    "postinstall": "`hermes setup` is all that a new installation needs.",
    "desktop, gui, serve": "`hermes dashboard` shows the gateway in a browser.",
    "console": "`hermes chat` talks to the agent in this terminal.",
    "config edit, config unset": _EDIT_CONFIG,
    "config migrate": "`hermes migrate` lists the settings that have no effect here.",
    "setup agent, setup terminal, setup tts": _CHANGE_SETTINGS,
    "gateway migrate-legacy": "`hermes gateway install --force` replaces hermes-agent's unit.",
    "hooks remove, hooks revoke, hooks rm": f"Remove its entry under `hooks`. {_EDIT_CONFIG}",
    "logs list": "There is one log, which `hermes logs` shows.",
    "mcp add, mcp catalog, mcp config, mcp configure, mcp install, mcp picker, mcp remove, mcp rm": (
        "List the servers under `mcp_servers` in config.yaml, and try one with `hermes mcp test NAME`."
    ),
    "mcp login, mcp reauth": "Give the server a key under `headers` in config.yaml. See docs/guides/mcp.md.",
    "sessions browse": "`hermes sessions list` shows them, and `hermes chat --resume ID` continues one.",
    "sessions archive, sessions prune": "Use `hermes sessions export` and `hermes sessions delete ID`.",
    "sessions optimize": "The gateway trims its database by itself, by the `retention` settings.",
    "sessions repair": "`hermes repair` rebuilds a damaged database.",
    "sessions rename": "Send /title with the new name in that chat.",
    "checkpoints": "Send /rollback in a chat. Old checkpoints are deleted by the `checkpoints` settings.",
    "acp, claw, computer-use, journey, kanban, learning, lsp, mcp serve, memory-graph, moa, "
    "pets, project, proxy": "Nothing here takes its place. `hermes --help` lists the commands.",
}
ADVICE = {command: advice for commands, advice in _ADVICE.items() for command in commands.split(", ")}

#: Advice for options that only hermes-agent has. The key is the option, alone or after its command.
_OPTION_ADVICE = {
    "--system": _SYSTEM_SERVICE,
    "--run-as-user": _SYSTEM_SERVICE,
    "-p": "Put it before the command, as in `hermes -p NAME chat`.",
    "--profile": "Put it before the command, as in `hermes --profile NAME chat`.",
    "backup -o": "`hermes backup FOLDER` chooses where the archive goes.",
    "backup --output": "`hermes backup FOLDER` chooses where the archive goes.",
    "chat -t": ADVICE["tools"],
    "chat --toolsets": ADVICE["tools"],
    "dashboard --no-open": "`hermes dashboard` only prints a link, and opens no browser.",
    "doctor --fix": "`hermes doctor` changes nothing, and gives the cure for each finding.",
    "gateway status --all": "`hermes doctor` checks everything.",
    "gateway status --deep": "`hermes doctor` checks everything.",
}

#: hermes-agent takes these before any command, and then starts a chat.
_CHAT_OPTIONS = {
    *("-c", "--continue", "-r", "--resume", "-z", "--oneshot"),
    *("-m", "--model", "--provider", "-t", "--toolsets", "--yolo"),
}
_ROOT_OPTIONS = {"-p", "--profile", "--log-level", "--accept-hooks"}
#: The word after one of these is not its value. After -c it may be one, or else the command.
_FLAGS = {"-c", "--continue", "-Q", "--quiet", "--yolo", "--accept-hooks"}

#: Scripts and units that were written for hermes-agent pass it. Here hooks need no consent.
accept_hooks_option = click.option("--accept-hooks", is_flag=True, hidden=True, expose_value=False)


def with_chat_first(words: list[str], commands: Container[str]) -> list[str]:
    """Turn `-m NAME`, or `-m NAME chat`, into `chat -m NAME`. Other command lines are returned unchanged."""
    start = _after_options(words, _ROOT_OPTIONS)
    end = _after_options(words, None)
    if start >= len(words) or words[start].partition("=")[0] not in _CHAT_OPTIONS:
        return words
    command = words[end] if end < len(words) else ""
    if command == "chat":
        return [*words[:start], "chat", *words[start:end], *words[end + 1 :]]
    # The name of another command must not reach the model as a prompt, least of all with --yolo.
    if (command in commands or is_known(command)) and words[end - 1] not in ("-c", "--continue"):
        raise click.UsageError(
            f"{words[start]} is an option of `hermes chat`, and not of `hermes {command}`."
        )
    return [*words[:start], "chat", *words[start:]]


def _after_options(words: list[str], only: Container[str] | None) -> int:
    """Return the index of the first word that is neither an option nor an option's value.

    If `only` is given, any other option ends the search as well.
    """
    at = 0
    while at < len(words) and words[at].startswith("-"):
        name, equals, _ = words[at].partition("=")
        if only is not None and name not in only:
            break
        at += 1 if equals or name in _FLAGS else 2
    return at


def is_known(name: str) -> bool:
    """Return whether `name` is a top-level command of hermes-agent that has a translation or advice."""
    return name in SAME_AS or name in ADVICE


def translated(words: Sequence[str]) -> list[str]:
    """Return the equivalent command line. Raises `UsageError` with advice if there is no equivalent."""
    if words[0] == "gateway" and all(it.startswith("-") and it not in ("-h", "--help") for it in words[1:]):
        return ["gateway", "run", *words[1:]]
    for length in (1, 2):
        command = " ".join(words[:length])
        if command in SAME_AS:
            return [*SAME_AS[command].split(), *words[length:]]
        if command in ADVICE:
            raise click.UsageError(f"`hermes {command}` is a command of hermes-agent. {ADVICE[command]}")
    return list(words)


def with_advice(error: click.NoSuchOption) -> click.UsageError:
    """Return an error with advice if the unknown option is one of hermes-agent's, and else `error` itself."""
    command = error.ctx.command_path.partition(" ")[2] if error.ctx else ""
    if advice := _OPTION_ADVICE.get(f"{command} {error.option_name}", _OPTION_ADVICE.get(error.option_name)):
        return click.UsageError(f"{error.option_name} is an option of hermes-agent. {advice}", error.ctx)
    return error
