"""What /rollback understands, and what it replies."""

import os
import re
from datetime import datetime

from hermes_gateway.chat.commands import rollback_note
from hermes_gateway.chat.commands.command import Invocation
from hermes_gateway.chat.outbound.quoting import fenced, quoted
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.envelope import SessionKey
from hermes_gateway.store import sessions
from hermes_gateway.store.database import Database
from hermes_gateway.tools.checkpoints.folder_store import Author, Checkpoint
from hermes_gateway.tools.checkpoints.keeper import CheckpointKeeper
from hermes_gateway.tools.checkpoints.restoring import Outcome
from hermes_gateway.tools.checkpoints.rollback import CannotRestore, TurnCheckpoints, label_of
from hermes_gateway.tools.checkpoints.scanning import TooLarge
from hermes_gateway.tools.checkpoints.wording import cause, examples, shown
from hermes_gateway.tools.files import user_home

_LISTED = 10
_MAX_LISTED = 100
_REMEMBERED_LISTS = 256
_ARGUMENTS = re.compile(r"((?:(?:diff|force)\s+)*)(\S*)\s*(.*)", re.IGNORECASE | re.DOTALL)
_USAGE = (
    "`/rollback N` undoes what the agent changed from that turn on, `/rollback N PATH` does that for one "
    "file or folder, and `/rollback diff N` shows what would be undone."
)


class RollbackDialog:
    """Answers /rollback for people who may use it."""

    def __init__(self, settings: LiveSettings, database: Database, keeper: CheckpointKeeper) -> None:
        self._settings = settings
        self._database = database
        self._keeper = keeper
        #: By conversation and user, the ids in the list that they saw last.
        self._lists: dict[tuple[SessionKey, str], list[int]] = {}

    async def answer(self, call: Invocation, is_busy: bool) -> str:
        try:
            return self._settings.shown(await self._answer(call, is_busy))
        except CannotRestore as error:
            return str(error)
        except (OSError, TooLarge) as error:
            return f"/rollback failed, because {cause(error)}."

    async def _answer(self, call: Invocation, is_busy: bool) -> str:
        options, word, path = _ARGUMENTS.findall(call.args.strip())[0]
        options = options.lower()
        turns = await self._keeper.with_rollbacks(lambda rollbacks: rollbacks.all())
        turns = [each for each in turns if call.role.is_owner or _is_by(call, each.first.author)]
        if word.lower() in ("", "all", "list"):
            return await self._list(call, turns, _MAX_LISTED if word.lower() == "all" else _LISTED)
        force = "force" in options
        if "diff" in options:
            turn = self._named(call, turns, word)
            diff = await self._keeper.with_rollbacks(lambda rollbacks: rollbacks.diff(turn, force))
            shown_diff = fenced(diff) if diff else "A rollback would change no file."
            return "\n\n".join((shown_diff, *([] if force else _what_force_adds(turn, False))))
        if is_busy:
            return "A turn is running in this conversation. Wait for it or send /stop, and then try again."
        return await self._restore(call, self._named(call, turns, word), path, force)

    def _named(self, call: Invocation, turns: list[TurnCheckpoints], word: str) -> TurnCheckpoints:
        word = word.strip("`#.").lower()
        if word.isdecimal() and len(word) < 4:
            seen = self._lists.get((call.session_key, call.source.user_id), [])
            if not 0 < int(word) <= len(seen):
                raise CannotRestore(f"You have seen no checkpoint {word}. Send /rollback for the list.")
            word = label_of(seen[int(word) - 1])
        found = [each for each in turns if each.label.startswith(word)] if len(word) >= 4 else []
        if len(found) != 1:
            raise CannotRestore(f"There is no such checkpoint. Send /rollback for the list. {_USAGE}")
        return found[0]

    async def _list(self, call: Invocation, turns: list[TurnCheckpoints], limit: int) -> str:
        # Unfinished turns that have changed nothing are not listed, and take no place from the others.
        candidates = turns[: limit + sum(not each.first.is_complete for each in turns)]
        records = [record for turn in candidates for record in turn.parts]
        since = await self._keeper.with_rollbacks(lambda rollbacks: rollbacks.summaries(records))
        changed = [turn for turn in candidates if any(since[record] for record in turn.parts)]
        listed, key = changed[:limit], (call.session_key, call.source.user_id)
        self._lists.pop(key, None)
        self._lists[key] = [turn.first.id for turn in listed]
        if len(self._lists) > _REMEMBERED_LISTS:
            del self._lists[next(iter(self._lists))]
        is_on = self._settings.now.checkpoints.enabled
        switched_off = "" if is_on else "Checkpoints are switched off, by `checkpoints.enabled`."
        if not listed:
            return switched_off or "There are no checkpoints yet. One is taken before a turn changes files."
        lines = []
        for number, turn in enumerate(listed, 1):
            lines.append(f"{number}. {self._title(call, turn.first)} (`{turn.label}`)")
            for part in filter(since.get, turn.parts):
                why = "Not finished" if part.is_open else "Started a background command"
                start = "In" if part.is_complete else f"{why}. Since then in"
                lines.append(f"   {start} {self._place(part.folder)}: {since[part]}")
        has_more = limit < _MAX_LISTED and len(turns) - len(candidates) + len(changed) > limit
        more = "`/rollback all` lists older ones." if has_more else ""
        return "\n".join((*lines, "", " ".join(filter(None, (_USAGE, more, switched_off)))))

    def _time(self, record: Checkpoint) -> str:
        return datetime.fromtimestamp(record.at, zone_of(self._settings.now)).strftime("%Y-%m-%d %H:%M")

    def _title(self, call: Invocation, record: Checkpoint) -> str:
        author = record.author
        if record.precedes_rollback:
            about = "a rollback"
        elif not (_is_by(call, author) and author.conversation == call.session_key.text):
            # Even a person's own words stay in the chat in which they were said.
            here = author.conversation == call.session_key.text
            about = "somebody else's message" if here else f"a turn elsewhere ({author.platform})"
        elif author.seq is not None and (
            said := sessions.transcript(self._database.reader, author.session_id, author.seq, author.seq + 1)
        ):
            about = quoted(self._settings.shown(said[0].content or ""))
        else:
            about = "a turn of a deleted conversation"
        return f"{self._time(record)}, before {about}"

    def _place(self, folder: str) -> str:
        settings = self._settings.now
        if folder == os.path.realpath(settings.workspace):
            return "the workspace"
        home = user_home(settings).rstrip("/") + "/"
        return shown("~/" + folder.removeprefix(home) if folder.startswith(home) else folder)

    async def _restore(self, call: Invocation, turn: TurnCheckpoints, path: str, force: bool) -> str:
        if len(path) > 1 and path[0] == path[-1] in "`'\"":
            path = path[1:-1]
        if "\0" in path:
            raise CannotRestore("A path cannot hold a NUL.")
        if path.startswith("~/"):
            path = user_home(self._settings.now) + path[1:]
        undo_id, source = self._database.new_id(), call.source
        author = Author(source.platform, source.user_id, call.session_key.text)
        outcomes = await self._keeper.with_rollbacks(
            lambda it: it.restore(turn, path, force, undo_id, author)
        )
        lines = [line for outcome in outcomes for line in self._report(outcome)]
        if advice := [] if force else _what_force_adds(turn, any(each.conflicts for each in outcomes)):
            lines += ["", *advice]
        if not (changed := [each for each in outcomes if each.has_changed]):
            return "\n".join(("Nothing was changed.", *lines)) if lines else "There is nothing left to undo."
        place = shown(path) if path else ", ".join(shown(each.folder) for each in changed)
        what = f"changes to {place} since {self._time(turn.first)}"
        current = sessions.current(self._database.reader, call.session_key)
        for session_id in {turn.first.author.session_id, current.id if current else ""}:
            rollback_note.leave(session_id, what, call.uow, self._database)
        undo = f"To undo this, send `/rollback {label_of(undo_id)}`."
        return "\n".join((f"Rolled back to {self._title(call, turn.first)}.", *lines, "", undo))

    def _report(self, outcome: Outcome) -> list[str]:
        groups = {
            "Restored": outcome.restored,
            "Removed": outcome.removed,
            "Gone, and in no checkpoint": outcome.lost,
            "Not undone, because it was also changed outside the agent's turns": outcome.conflicts,
            **{f"Left as it is, because {reason}": paths for reason, paths in outcome.skipped.items()},
        }
        lines = [f"{words}: {examples(paths)}" for words, paths in groups.items() if paths] + outcome.notes
        return ["", f"In {self._place(outcome.folder)}:", *(f"- {line}" for line in lines)] if lines else []


def _what_force_adds(turn: TurnCheckpoints, has_conflicts: bool) -> list[str]:
    """Return advice if a rollback may leave changes that the person wants undone."""
    command = f"/rollback force {turn.label}"
    if any(part.is_open for part in turn.parts):
        why = "That turn was cut short or is still running, so its changes cannot be told from yours."
    elif any(part.outlasts_turn for part in turn.parts):
        why = "What that turn's background command changed later cannot be told from your changes, and stays."
    elif has_conflicts:
        return [f"`{command} PATH` puts a file back as it was, and undoes your changes to it as well."]
    else:
        return []
    return [f"{why} `{command}` puts everything back as it was, and undoes your changes as well."]


def _is_by(call: Invocation, author: Author) -> bool:
    return author.platform == call.source.platform and author.user_id == call.source.user_id != ""
