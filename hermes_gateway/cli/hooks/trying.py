"""`hermes hooks check`, `test` and `replay`, which run extensions in a rehearsal."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from hermes_gateway import outside_json
from hermes_gateway.cli.common import output
from hermes_gateway.cli.common.output import as_literal, coloured, indented, json_option, one_line
from hermes_gateway.cli.hooks.rehearsing import ExtensionSelection, rehearse, say
from hermes_gateway.config.paths import Home
from hermes_gateway.config.text_file import read_text
from hermes_gateway.envelope import SessionKey
from hermes_gateway.hooks import catalog
from hermes_gateway.store import events as event_log
from hermes_gateway.store.schema import connect
from hermes_gateway.workbench import history, samples
from hermes_gateway.workbench.samples import WorkbenchError

if TYPE_CHECKING:
    from hermes_gateway.hooks.extension import Extension
    from hermes_gateway.workbench.rehearsal import Firing, Rehearsal

_wait_option = click.option(
    "--wait", type=click.FloatRange(0), default=0.1, metavar="SECONDS", help="Time left for background work."
)


@click.command()
@json_option
def check(as_json: bool) -> None:
    """Find what would never fire, with file, line and cure. Exits with 1 if there is any.

    It imports every extension, as a gateway would, and fires nothing.
    """

    async def work(gateway: Rehearsal) -> bool:
        # This loads the whole gateway, which `--help` does without.
        from hermes_gateway.workbench.check import findings

        found = findings(gateway)
        problems = sum(each.level == "problem" for each in found)
        if as_json:
            say(json.dumps([each._asdict() for each in found], indent=2))
        else:
            for each in found:
                say(f"{coloured(each.level)}  {each.kind} {one_line(each.name)}\n{indented(each.text)}")
            say(f"Extensions: {len(gateway.core.extensions.entries)}. Problems: {problems or 'none'}.")
        return not problems

    rehearse(work, lambda _: True)


@click.command()
@click.argument("event")
@click.option("--hook", metavar="NAME", help="Only this extension.")
@click.option("--set", "pairs", multiple=True, metavar="KEY=VALUE", help="Such as args.command=ls.")
@click.option("--payload-file", type=click.Path(path_type=Path), help="A JSON object of keys to set.")
@click.option("--for-tool", metavar="TOOL", help="The tool of a tool event, with arguments that fit it.")
@_wait_option
@json_option
def test(
    event: str,
    hook: str | None,
    pairs: tuple[str, ...],
    payload_file: Path | None,
    for_tool: str | None,
    wait: float,
    as_json: bool,
) -> None:
    """Fire a realistic EVENT, and show each handler's output, time, traceback and effect.

    No gateway is needed. Sends are shown and not delivered. Webhooks and BOOT.md run only if named
    with --hook. Exits with 1 if a handler fails or none runs.
    """
    with output.workbench_errors_shown():
        text_keys = {
            field.name for field in msgspec.structs.fields(samples.event_called(event)) if field.type is str
        }
        if for_tool and "tool_name" not in text_keys:
            raise WorkbenchError(
                f"{event} is about no tool. --for-tool goes with events such as pre_tool_call."
            )
        changes = _read_payload(payload_file) | ({"tool_name": for_tool} if for_tool else {})
        changes |= dict(_read_pair(pair, text_keys) for pair in pairs)
    selection = ExtensionSelection(hook)

    async def work(gateway: Rehearsal) -> bool:
        selection.require_match(gateway)
        fired, scope = gateway.sample(event, changes)
        firing = await gateway.fire(fired, scope, linger=wait)
        subscribed = {entry.slot.extension.key for entry, _, _ in gateway.subscribers(fired)}
        ran = {(call.kind, call.hook) for call in firing.calls}
        skipped = [
            {"hook": each.name, "why": why}
            for each in (entry.slot.extension for entry in gateway.core.extensions.entries.values())
            if (each.kind, each.name) not in ran
            and (why := _why_not_run(each, each.key in subscribed, is_named=bool(hook)))
        ]
        skipped += [
            {"hook": each.name, "why": "it acts for real, so it runs only if named with --hook"}
            for each in ([] if hook else selection.left_out)
            if any(catalog.matches(it.pattern, firing.event) for it in each.subscriptions)
        ]
        if as_json:
            say(json.dumps(dataclasses.asdict(firing) | {"skipped": skipped}, indent=2))
        else:
            say(f"{click.style(one_line(firing.event), bold=True)}  {_summary(firing.payload)}")
            _show(firing)
            for each in skipped:
                say(f"  {one_line(each['hook'])}  {coloured('not run')}\n{indented(each['why'], ' ' * 6)}")
            if not firing.calls:
                say("No handler ran.")
        return bool(firing.calls) and not gateway.errors

    rehearse(work, selection.is_wanted)


@click.command()
@click.argument("name")
@click.option("--since", default="1h", show_default=True, callback=output.parse_period, help="How far back.")
@click.option(
    "--limit", type=click.IntRange(1, 100_000), default=200, show_default=True, help="The latest N."
)
@_wait_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each event.")
def replay(name: str, since: float, limit: int, wait: float, as_json: bool) -> None:
    """Feed recorded events to the extension NAME, oldest first. Exits with 1 if a handler fails.

    Sends are shown and not delivered. Nothing is logged, and no durable cursor moves.
    """
    log, selection = connect(Home.current().database), ExtensionSelection(name)

    async def work(gateway: Rehearsal) -> bool:
        # This loads asyncio and structlog, which `--help` does without.
        from hermes_gateway.hooks.call import Scope

        selection.require_match(gateway)
        chosen = [entry.slot.extension for entry in gateway.core.extensions.entries.values()]
        if not any(it.handler for each in chosen for it in each.subscriptions):
            raise WorkbenchError(
                f"{name} cannot run: {chosen[0].disabled or chosen[0].error or 'it has no events'}"
            )
        patterns = list({it.pattern for each in chosen for it in each.subscriptions})
        ids = range(event_log.first_id_since(log, time.time() - since), event_log.newest_id(log) + 1)
        # A hook may know a command by an alias, which is only in the payload.
        wide = ["command:*" if each.startswith("command:") else each for each in patterns]
        found, handled, failed = history.matching(log, wide, ids, limit), 0, 0
        for logged in reversed(found):
            try:
                event = msgspec.convert(event_log.expand(log, logged), samples.event_called(logged.name))
            except msgspec.ValidationError:
                why = (
                    f"Left out {logged.name} (event {logged.id}): the message that it refers to was not kept."
                )
                click.echo(why, file=sys.__stderr__)
                continue
            source = gateway.core.recorder.source_of(logged)
            scope = Scope(source, SessionKey("workbench"), logged.session_id, logged.turn_id)
            linger = wait if logged is found[0] else 0
            firing = await gateway.fire(event, scope, logged_as=(logged.id, logged.at), linger=linger)
            if not (firing.calls or firing.sent):
                continue
            handled, failed = handled + 1, failed + bool(gateway.errors)
            if as_json:
                say(json.dumps({"event_id": logged.id, "at": logged.at} | dataclasses.asdict(firing)))
            else:
                at = time.strftime("%m-%d %H:%M:%S", time.localtime(logged.at))
                say(f"{at}  {click.style(one_line(firing.event), bold=True)}  {_summary(firing.payload)}")
                _show(firing)
        if not as_json:
            more = " There may be older ones: raise --limit." if len(found) == limit else ""
            if not handled:
                more += f" None of {', '.join(sorted(patterns))} passed its filters in that time."
            say(one_line(f"Events replayed: {handled}. Failed: {failed}.{more}"))
        return not failed

    rehearse(work, selection.is_wanted)


def _read_payload(path: Path | None) -> dict[str, Any]:
    """Return the event's keys that the file of `--payload-file` sets."""
    try:
        payload = outside_json.decode(read_text(path), dict[str, Any]) if path else {}
    except (msgspec.DecodeError, RecursionError) as error:
        raise WorkbenchError(f"{path} must hold one JSON object: {error}") from None
    if "hook_event_name" not in payload:
        return payload
    # The file holds a shell hook's standard input, which has another shape than the event.
    own = {key.replace("tool_input", "args"): payload.get(key) for key in ("tool_name", "tool_input")}
    return {key: value for key, value in own.items() if value} | dict(payload.get("extra") or {})


def _read_pair(pair: str, text_keys: set[str]) -> tuple[str, Any]:
    """Parse one `--set KEY=VALUE`. The value is read as JSON if it can be, unless the key holds text."""
    key, equals, value = pair.partition("=")
    if not equals:
        raise WorkbenchError(f'--set takes KEY=VALUE, and "{pair}" has no =.')
    with contextlib.suppress(msgspec.DecodeError):
        return key, value if key in text_keys else outside_json.decode(value)
    return key, value


def _why_not_run(extension: Extension, is_subscribed: bool, *, is_named: bool) -> str:
    """Return why an extension did not handle the event, or "" if that is not worth showing."""
    if extension.error and not extension.disabled:
        return extension.error
    if is_subscribed:
        return "its `when` or `matcher` does not fit this payload, or an earlier handler stopped the event"
    patterns = ", ".join(dict.fromkeys(each.pattern for each in extension.subscriptions))
    return (extension.disabled or f"it handles only: {patterns or 'no event'}") if is_named else ""


def _summary(payload: dict[str, Any]) -> str:
    return click.style(output.payload_summary(payload), dim=True)


def _show(firing: Firing) -> None:
    """Print each handler's call, and then what the handlers changed, decided and sent."""
    for call in firing.calls:
        other = "" if catalog.event_named(call.event) is catalog.event_named(firing.event) else call.event
        parts = (one_line(call.hook), call.kind, other, output.duration(call.ms), coloured(call.result))
        say("  " + "  ".join(filter(None, parts)))
        for text in filter(None, (*call.output, call.traceback)):
            say(indented(text, "    | "))
        if call.returned is not None:
            ignored = " (ignored: this handler only observes)" if call.ignored else ""
            say(f"    returned {as_literal(call.returned)}{ignored}")
    for key, value in firing.changes.items():
        say(f"  => {key} becomes {as_literal(value)}")
    for note in firing.notes:
        say(f"  => the model is also told {as_literal(note)}")
    if firing.action:
        reason = f": {firing.message}" if firing.message else ""
        say("  => " + one_line(f"{firing.action} by {firing.by}{reason}"))
    for sent in firing.sent:
        say(f"  => would send to {one_line(sent.to)}: {as_literal(sent.text)}")
