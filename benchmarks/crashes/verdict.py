"""What a crash run requires, judged from what the chats, the tools and the durable hook saw."""

import contextlib
import json
import sqlite3
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks.crashes.traffic import EVENTS, PART, Chat, Traffic, parts_in
from hermes_gateway.agent.tool_calls import INTERRUPTED
from hermes_gateway.testing.gateway import GatewayProcess


@dataclass
class Verdict:
    #: By requirement, the cases that break it.
    broken: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    counts: Counter[str] = field(default_factory=Counter)


class Handled(NamedTuple):
    """What the durable hook noted of one event."""

    event_id: int
    name: str
    #: The message, or a job and its due time.
    about: str
    response: str


def judge(traffic: Traffic, gateway: GatewayProcess, is_over: bool) -> Verdict:
    """Until it is over, what is merely still to come counts as no fault."""
    verdict = Verdict()
    handled = [Handled(*json.loads(line)) for line in _lines(gateway.folder / "events")]
    if is_over:
        _judge_jobs(verdict, traffic, list(dict.fromkeys(handled)))
    for chat in [*traffic.chats.values(), *traffic.job_chats * is_over]:
        _judge_answers(verdict, chat, is_over)
        _judge_repeats(verdict, chat, traffic)
    marks = [*_lines(gateway.folder / "marks"), *_lines(gateway.workspace / "marks")]
    _judge_tools(verdict, traffic, Counter(marks))
    verdict.counts["confined commands"] = len(_lines(gateway.workspace / "confined"))
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db")) as database:
        logged = [row[0] for row in database.execute(f"SELECT id FROM events WHERE name IN {EVENTS}")]
        if is_over:
            _judge_database(verdict, database)
    _judge_events(verdict, traffic, handled, logged, is_over)
    return verdict


def commands_alive(gateway: GatewayProcess) -> list[str]:
    """The command lines of the processes that work in the gateway's workspace."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == gateway.workspace:
                found.append(f"{process.name}: {(process / 'cmdline').read_text()[:80]}")
    return found


def job_runs(gateway: GatewayProcess) -> tuple[int, int]:
    """The id of the latest, and how many are running."""
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db")) as database:
        counts: tuple[int, int] = database.execute(
            "SELECT max(id), total(status = 'running') FROM cron_runs"
        ).fetchone()
    return counts


def _judge_answers(verdict: Verdict, chat: Chat, is_over: bool) -> None:
    came = list(dict.fromkeys(part for _, message in chat.shown for part in parts_in(message)))
    expected = [part for question in chat.asked for part in question.parts]
    due = {part for part in expected if is_over or part[0] <= chat.answered}
    verdict.counts[f"answers on {chat.platform.name}"] += len({number for number, _ in came})
    for number, part in sorted(due - set(came)):
        verdict.broken["unanswered"].append(f"q{number}.{part}")
    for number, part in set(came) - set(expected):
        verdict.broken["wrong chat"].append(f"q{number}.{part}")
    for earlier, later in pairwise(came):
        if earlier > later:
            verdict.broken["out of order"].append(f"{earlier} before {later}")


def _judge_repeats(verdict: Verdict, chat: Chat, traffic: Traffic) -> None:
    """Only Telegram may repeat, and only the chat's last message before a kill or a cut socket."""
    name, last_copy = chat.platform.name, dict[tuple[int, int], int]()
    cuts = {life for platform, life in traffic.cuts if platform == name}
    verdict.counts[f"sends on {name}"] += len(chat.shown)
    for place, (life, message) in enumerate(chat.shown):
        for part in parts_in(message)[:1]:
            if part in last_copy:
                is_killed = chat.shown[place - 1][0] < life
                if name == "telegram" and last_copy[part] == place - 1 and (is_killed or life in cuts):
                    verdict.counts[f"repeats after a {'kill' if is_killed else 'cut socket'}"] += 1
                    cuts -= set() if is_killed else {life}
                else:
                    verdict.broken["repeated"].append(f"{part} on {name} after {life} kills")
            last_copy[part] = place


def _judge_tools(verdict: Verdict, traffic: Traffic, runs: Counter[str]) -> None:
    verdict.counts["tool runs"] = runs.total()
    for question in traffic.questions:
        for mark in question.marks:
            result = traffic.results.get(mark)
            if runs[mark] > 1:
                verdict.broken["tool run twice"].append(mark)
            elif runs[mark] and question.kind in ("approved", "denied") and mark not in traffic.approved:
                verdict.broken["tool run unapproved"].append(mark)
            elif result and INTERRUPTED in result:
                verdict.counts[f"calls of unknown outcome that had {'' if runs[mark] else 'not '}run"] += 1
            elif result and not runs[mark] and question.kind != "denied":
                verdict.broken["tool not run"].append(f"{mark}: {result}")


def _judge_events(
    verdict: Verdict, traffic: Traffic, handled: list[Handled], logged: list[int], is_over: bool
) -> None:
    ids = [event_id for event_id, _ in groupby(each.event_id for each in handled)]
    verdict.counts["durable events"] = len(ids)
    verdict.counts["durable events repeated"] = len(handled) - len(ids)
    due = {each for each in logged if is_over or (ids and each < ids[-1])}
    for event_id in sorted(due - set(ids)):
        verdict.broken["event missed"].append(f"event {event_id}")
    for earlier, later in pairwise(ids):
        if earlier > later:
            verdict.broken["event out of order"].append(f"{earlier} before {later}")
    # Against the questions too, since an event might never have reached the log.
    turns = Counter((each.name, each.about) for each in set(handled))
    for question in traffic.questions if is_over else ():
        for name in ("agent:start", "agent:end"):
            if question.kind != "job" and (times := turns[name, f"q{question.number}"]) != 1:
                verdict.broken["event not logged once"].append(f"{name} of q{question.number}: {times}")


def _judge_jobs(verdict: Verdict, traffic: Traffic, handled: list[Handled]) -> None:
    """Also tells each job's chat which reports it is due: those of the runs that ended well."""
    starts = Counter(each.about for each in handled if each.name == "cron:start")
    ends = [each for each in handled if each.name == "cron:end"]
    ended = Counter(each.about for each in ends)
    for run in starts | ended:
        if starts[run] > 1 or ended[run] != 1:
            verdict.broken["job not run once"].append(f"{run}: {starts[run]} starts, {ended[run]} ends")
    for chat in traffic.job_chats:
        reports = (PART.match(each.response) for each in ends if each.about.startswith(chat.user))
        chat.asked = [traffic.questions[int(found[1])] for found in reports if found]
        verdict.counts["job runs reported"] += len(chat.asked)
    verdict.counts["job runs cut short"] = len(ends) - verdict.counts["job runs reported"]


def _judge_database(verdict: Verdict, database: sqlite3.Connection) -> None:
    if (problems := database.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
        verdict.broken["database"].append(str(problems))
    leftovers = {
        table: f"SELECT 1 FROM {table}" for table in ("inbox", "outbox", "approval_requests", "dead_letters")
    }
    gaps = "SELECT 1 FROM messages GROUP BY session_id HAVING count(*) != max(seq) + 1"
    orphans = "SELECT 1 FROM messages WHERE session_id NOT IN (SELECT id FROM sessions)"
    for what, query in (leftovers | {"transcripts with gaps": gaps, "orphans": orphans}).items():
        if rows := database.execute(query).fetchall():
            verdict.broken["database"].append(f"{what}: {len(rows)}")


def _lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []
