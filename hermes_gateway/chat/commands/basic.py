"""The slash commands that every chat needs."""

import asyncio
from collections.abc import Awaitable, Callable

from hermes_gateway.agent.models import ModelClients
from hermes_gateway.chat.commands.registry import Command, CommandRegistry, Invocation
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.approvals import ChatApprovals
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings


def basic_commands(
    settings: LiveSettings,
    commands: CommandRegistry,
    sessions: SessionManager,
    workers: SessionWorkers,
    outbox: Outbox,
    approvals: ChatApprovals,
    models: ModelClients,
    reload: Callable[[], Awaitable[object]],
    restart: Callable[[], object],
) -> list[Command]:
    async def new(call: Invocation) -> str:
        if settings.now.approvals.destructive_slash_confirm and call.args.strip().lower() != "yes":
            return "This starts a new conversation. Send /new yes to go ahead."
        await sessions.start_over(call.uow, call.source, call.session_key)
        return "Started a new conversation."

    async def stop(call: Invocation) -> str:
        key, only_of = call.session_key, None if call.role.is_owner else call.source.user_id
        has_dropped = outbox.drop_answers(call.source.address, call.source.user_id, call.uow)
        has_stopped = workers.stop_turn(key, only_of)
        if has_dropped:
            return "Stopped. The rest of the answer is not sent."
        if has_stopped:
            return "Stopped."
        aside = workers.on_the_side(key)
        if [each for each in aside if workers.stop_turn(each, only_of)]:
            return "Stopped what ran in the background."
        is_busy = aside or workers.depth(key)
        return (
            "That is someone else's work, which only they or an owner can stop."
            if is_busy
            else "Nothing is running."
        )

    async def status(call: Invocation) -> str:
        row, waiting = sessions.peek(call.session_key), workers.waiting(call.session_key)
        chosen = (row and row.model) or sessions.chat_settings(call.source).model
        model = models.for_platform(call.source.platform, chosen)
        doing = "waiting for approval" if approvals.is_asking(call.session_key) else "working"
        lines = [
            f"Session: `{row.id}`, {row.next_seq} messages" if row else "Session: none yet",
            f"Model: `{model.name}`",
            f"Now: {doing}, with {waiting - 1} more queued" if waiting else "Now: idle",
        ]
        return "\n".join(lines)

    async def show_help(call: Invocation) -> str:
        return "\n".join(
            f"/{each.name}{each.args_hint and f' `{each.args_hint}`'} - {each.description}"
            for each in commands.all()
            if each.description
            and call.role.may_use_command(each.stands_for[0] if each.stands_for else each.name)
        )

    async def whoami(call: Invocation) -> str:
        source = call.source
        return f"User `{source.user_id}`, role {call.role.name}, in `{source.address}` ({source.chat_type})."

    async def set_home(call: Invocation) -> str:
        from hermes_gateway.config.files.edit import update_env

        source, key = call.source, f"{call.source.platform.upper()}_HOME_CHANNEL"
        values = {key: source.chat_id, f"{key}_THREAD_ID": source.thread_id or None}
        try:
            await asyncio.to_thread(update_env, settings.now.home, values)
            await reload()
        except ConfigError as error:
            return f"The home channel was not changed: {error}"
        return "This chat is now the home channel: reports and alerts come here."

    async def ask_restart(call: Invocation) -> str:
        try:
            await reload()
        except ConfigError as error:
            return f"Not restarting, since the gateway would not come back: {error}"
        restart()
        return "Restarting."

    async def greet(call: Invocation) -> str:
        """Telegram sends /start when someone opens the bot."""
        return "Hello. Write to me as you would to anyone; /help lists the commands."

    return [
        Command("new", "Start a new conversation", new, aliases=("reset",), reshapes=True),
        Command("stop", "Stop what the agent is doing", stop, urgent=True, reply_overtakes=True),
        Command(
            "approve",
            "Allow what the agent asked",
            approvals.approve,
            args_hint="[session|always]",
            urgent=True,
        ),
        Command("deny", "Refuse what the agent asked", approvals.deny, urgent=True),
        Command("status", "Show this conversation's state", status, urgent=True),
        Command("help", "List the commands", show_help, aliases=("commands",), urgent=True),
        Command("whoami", "Show your id and role", whoami, urgent=True),
        Command("sethome", "Send reports and alerts to this chat", set_home, aliases=("set-home",)),
        Command("restart", "Restart the gateway", ask_restart, urgent=True),
        Command("start", "", greet, urgent=True),
    ]
