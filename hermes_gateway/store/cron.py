"""The runs of scheduled jobs, and the recent reports that each chat's conversations are shown."""

import sqlite3
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from hermes_gateway.store.schema import Write

#: The owner in `state` of the last valid form of each job.
JOBS = "cron.jobs"
#: The owner in `state` of how far each job has come.
PROGRESS = "cron.progress"
KEPT_RUNS = 500
KEPT_REPORTS = 5


class Run(Struct):
    """One due time of a job, and what became of it."""

    job_id: str
    id: int
    due_at: float
    #: `running`, `ok`, `error` or `interrupted`; `missed` or `skipped` for one that never began.
    status: str
    started_at: float | None = None
    ended_at: float | None = None
    error: str = ""
    delivery_error: str = ""


def save(runs: Sequence[Run]) -> Write:
    return "REPLACE INTO cron_runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", list(map(msgspec.structs.astuple, runs))


def prune(job_id: str, keep: int = KEPT_RUNS) -> Write:
    return (
        "DELETE FROM cron_runs WHERE job_id = ?1 AND status != 'running' AND id <= "
        "(SELECT id FROM cron_runs WHERE job_id = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)"
    ), [(job_id, keep)]


def history(connection: sqlite3.Connection, job_id: str, limit: int) -> list[Run]:
    query = "SELECT * FROM cron_runs WHERE job_id = ? ORDER BY id DESC LIMIT ?"
    return [Run(*row) for row in connection.execute(query, (job_id, limit))]


def last_ended(connection: sqlite3.Connection, job_id: str) -> Run | None:
    query = "SELECT * FROM cron_runs WHERE job_id = ? AND ended_at IS NOT NULL ORDER BY id DESC LIMIT 1"
    return next((Run(*row) for row in connection.execute(query, (job_id,))), None)


def failed_jobs(connection: sqlite3.Connection) -> list[dict[str, str]]:
    """Return those of the scheduler's jobs whose last run went wrong, the latest failure first."""
    query = """
        SELECT key, json_extract(CAST(value AS TEXT), '$.name'), error FROM state CROSS JOIN cron_runs
        WHERE owner = ? AND job_id = key AND status != 'ok' AND id =
            (SELECT id FROM cron_runs WHERE job_id = key AND ended_at IS NOT NULL ORDER BY id DESC LIMIT 1)
        ORDER BY id DESC
    """
    rows = connection.execute(query, (JOBS,))
    return [{"id": id_, "name": str(name or id_), "error": error} for id_, name, error in rows]


def running_runs(connection: sqlite3.Connection) -> list[Run]:
    return [Run(*row) for row in connection.execute("SELECT * FROM cron_runs WHERE status = 'running'")]


def add_report(chat: str, report_id: int, heading: str, text: str) -> list[Write]:
    prune = (
        "DELETE FROM cron_reports WHERE chat = ?1 AND id <= "
        "(SELECT id FROM cron_reports WHERE chat = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)"
    )
    return [
        ("INSERT INTO cron_reports VALUES (?, ?, ?, ?)", [(chat, report_id, heading, text)]),
        (prune, [(chat, KEPT_REPORTS)]),
    ]


def forget_reports(before: int) -> Write:
    return "DELETE FROM cron_reports WHERE id < ?", [(before,)]


def reports(connection: sqlite3.Connection, chats: list[str], after: int) -> list[tuple[int, str, str]]:
    """Return the id, heading and text of each report to these chats whose id is above `after`."""
    marks = ", ".join("?" * len(chats))
    query = f"SELECT id, heading, text FROM cron_reports WHERE chat IN ({marks}) AND id > ? ORDER BY id"
    return connection.execute(query, (*chats, after)).fetchall()
