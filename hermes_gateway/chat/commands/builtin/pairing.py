"""/pairing: letting people in, and out again, from an owner's direct chat."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from msgspec import Struct

from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.chat.inbound.pairing_actions import WELCOME, PairingActions
from hermes_gateway.chat.inbound.pairing_offers import named
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.edit import set_env
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store.outbox import Outgoing

USAGE = (
    "Send `/pairing` with `approve CODE`, `deny CODE`, `revoke ID`, `list`, `clear-pending`, `on` or `off`. "
    "For another platform, put its name before the code or the id."
)


class PairingCommands(Struct, frozen=True):
    """The command that does in a chat what `hermes pairing` does in a shell."""

    settings: LiveSettings
    outbox: Outbox
    #: Reads the settings again. It raises `ConfigError` if they cannot be used.
    reload_settings: Callable[[], Awaitable[object]]

    @command("pairing", "Share this bot with family or friends", args_hint="[on|off|...]", urgent=True)
    async def pairing(self, call: Invocation) -> str:
        # A role that has every command must not be able to let others in.
        if not call.role.is_owner:
            return "Only an owner can use /pairing."
        if call.source.chat_type != "dm":
            return "Send /pairing in your direct chat with me, since it shows codes and names."
        try:
            return await self._perform(call)
        except ConfigError as error:
            return str(error)

    async def _perform(self, call: Invocation) -> str:
        actions, platform = PairingActions(self.settings.now.home, "/pairing"), call.source.platform
        # People copy codes and commands together with their backticks.
        verb, *words = call.args.replace("`", " ").split() or ["list"]
        if len(words) == 2:
            platform = words.pop(0).lower()
        match verb.lower(), words:
            case "list", []:
                return f"{self._switch_state(platform)}\n\n{await asyncio.to_thread(_listing, actions)}"
            case "approve", [code]:
                person = await asyncio.to_thread(actions.approve, platform, code)
                await self.outbox.send(Outgoing(person.address, WELCOME, "pairing", user_id=person.user_id))
                return (
                    f"{named(person.user_name, person.user_id)} is now a guest on {platform}, and was told."
                )
            case "deny", [code]:
                person = await asyncio.to_thread(actions.deny, platform, code)
                return f"Refused {named(person.user_name, person.user_id)}, who is ignored for a week."
            case "revoke", [user_id]:
                await asyncio.to_thread(actions.revoke, platform, user_id)
                return f"Revoked {named('', user_id)} on {platform}."
            case "clear-pending", []:
                return f"Open codes voided: {await asyncio.to_thread(actions.clear_pending)}."
            case (("on" | "off") as switch, []):
                variable = f"{platform.upper().replace('-', '_')}_UNAUTHORIZED_DM_BEHAVIOR"
                value = "pair" if switch == "on" else "ignore"
                await asyncio.to_thread(set_env, self.settings.now.home, variable, value, load_settings)
                await self.reload_settings()
                return self._switch_state(platform)
        return USAGE

    def _switch_state(self, platform: str) -> str:
        rules = self.settings.now.platforms.get(platform)
        if rules and rules.unauthorized_dm_behavior == "pair":
            return (
                f"Strangers who write to me on {platform} can ask to be let in, and I will ask you. "
                "To add somebody, have them send me a direct message. `/pairing off` ends that."
            )
        return (
            f"Strangers who write to me on {platform} are ignored. `/pairing on` lets them ask to be let in."
        )


def _listing(actions: PairingActions) -> str:
    waiting = [
        f"- {named(each.source.user_name, each.source.user_id)}, {(time.time() - each.asked_at) // 60:.0f} "
        f"min ago: `/pairing approve {each.source.platform} {each.code}`"
        for each in actions.waiting()
    ]
    paired = [f"- {named(each.name, each.user_id)} on {each.platform}" for each in actions.paired()]
    sections = "**Waiting**", "\n".join(waiting) or "Nobody.", "**Paired**", "\n".join(paired) or "Nobody."
    return "\n\n".join((*sections, USAGE))
