"""Starting each job when it is due.

The scheduler sleeps until the next due time. A run and the job's next time are committed before the run
begins, so no crash repeats it. After a pause of the gateway, one run makes up for all that were missed.
"""

import asyncio
import contextlib
import time
from typing import Any

import structlog
from msgspec.structs import replace

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.cron.job import Job
from hermes_gateway.cron.job_fields import notes_on, repeat_of
from hermes_gateway.cron.jobs_file import Entry, change_entries, job_from, read_entries
from hermes_gateway.cron.overview import status_fields, stored_progress
from hermes_gateway.cron.progress import open_request, past_due_time, progress_of
from hermes_gateway.cron.runs import JobRunner
from hermes_gateway.cron.schedule import format_time
from hermes_gateway.hooks.events import CronMissed
from hermes_gateway.hooks.unit_of_work import EventRecorder, UnitOfWork
from hermes_gateway.store import cron, state
from hermes_gateway.store.cron import PROGRESS, Run
from hermes_gateway.store.schema import Write
from hermes_gateway.system.health import Faults

log = structlog.get_logger("hermes.cron")

#: Of one job's missed times, this many get a record each, and the rest share one.
MAX_MISSED = 100
#: The clock is read at least this often, since no timer notices that it was set or that the machine slept.
LONGEST_SLEEP = 2
_WHY_MISSED = "The gateway was not running, or the clock was set forward."


class Scheduler:
    """Follows jobs.json, starts the runs that are due or requested, and records those that were missed."""

    def __init__(
        self, settings: LiveSettings, recorder: EventRecorder, faults: Faults, runner: JobRunner
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._database = recorder.database
        self._faults = faults
        self._runner = runner
        self._path = settings.now.home.jobs
        self._zone = zone_of(settings.now)
        self._progress = stored_progress(self._database.reader)
        #: The last valid form of each job. It is stored, so that it outlasts a restart too.
        self._valid: dict[str, Entry] = state.get_all(self._database.reader, cron.JOBS)
        self._jobs: dict[str, Job] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._warnings: set[str] = set()
        self._wake, self._write_back_wanted = asyncio.Event(), asyncio.Event()
        self._read_wanted, self._is_closing = True, False

    def refresh(self) -> None:
        """Read the jobs again, since jobs.json or the settings may have changed."""
        self._read_wanted = True
        self._wake.set()

    async def serve(self) -> None:
        """Schedule jobs until cancelled. The runs are tasks of this one, and are cancelled with it."""
        async with asyncio.TaskGroup() as group:
            await self._read()
            for run in cron.running_runs(self._database.reader):
                if job := self._jobs.get(run.job_id):
                    self._track(job, group.create_task(self._runner.close_interrupted(job, run)))
                else:
                    self._database.commit(cron.save([replace(run, status="interrupted")]))
            self._forget_removed()
            # The last runs before a stop may not have been copied.
            self._write_back_wanted.set()
            group.create_task(self._write_back_forever())
            while True:
                self._wake.clear()
                if self._read_wanted:
                    await self._read()
                if self._is_closing:
                    return
                for job in self._jobs.values():
                    if not self._is_closing and self._start_if_due(job, group):
                        # Many jobs may be due at once, and chats must be served in between.
                        await asyncio.sleep(0)
                times = (self._progress[job_id].next_at for job_id in self._jobs)
                pause = min(filter(None, times), default=float("inf")) - time.time()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(max(pause, 0.001), LONGEST_SLEEP)):
                        await self._wake.wait()

    async def drain(self, timeout: float) -> None:
        """Start no more runs, and wait up to `timeout` seconds for those that are under way."""
        self._is_closing = True
        if self._running:
            await asyncio.wait(self._running.values(), timeout=timeout)

    async def _read(self) -> None:
        self._read_wanted = False
        self._jobs, valid, problems, warnings = await asyncio.to_thread(self._load)
        writes = [
            state.put(cron.JOBS, job_id, valid.get(job_id))
            for job_id in valid | self._valid
            if valid.get(job_id) != self._valid.get(job_id)
        ]
        self._valid, self._zone = valid, zone_of(self._settings.now)
        for job in self._jobs.values():
            writes += self._update_progress(job, time.time())
        if writes:
            self._database.commit(*writes)
        for job_id in self._progress.keys() - self._jobs.keys():
            self._faults.clear(f"cron:{job_id}")
        for warning in {*warnings, *problems} - self._warnings:
            (log.error if warning in problems else log.warning)(warning)
            self._write_back_wanted.set()
        self._warnings = {*warnings, *problems}
        if problems:
            self._faults.report("cron", f"{' '.join(problems[:5])} What was valid before still runs.")
        else:
            self._faults.clear("cron")

    def _update_progress(self, job: Job, now: float) -> list[Write]:
        known = self._progress.get(job.id)
        self._progress[job.id] = progress = progress_of(job, known, self._zone, now)
        if known and progress.former_next_at not in (None, known.former_next_at):
            log.warning("The clock was set back, and a job follows it", job=job.id, next=progress.next_shown)
            self._write_back_wanted.set()
        return [] if progress == known else [state.put(PROGRESS, job.id, progress)]

    def _load(self) -> tuple[dict[str, Job], dict[str, Entry], list[str], list[str]]:
        """Read jobs.json. Return the jobs and their entries by id, the errors, and the warnings.

        Where the file or an entry is not valid, the last valid form is used.
        """
        jobs: dict[str, Job] = {}
        valid: dict[str, Entry] = {}
        problems: list[str] = []
        warnings: list[str] = []
        try:
            entries = read_entries(self._path, warnings)
        except ConfigError as error:
            entries = list(self._valid.values())
            problems.append(str(error))
        for entry in entries:
            if (job_id := entry["id"]) in jobs:
                problems.append(f"{self._path}: two jobs have the id {job_id}. Take it out of the second.")
                continue
            if job_id in self._jobs and entry == self._valid[job_id]:
                jobs[job_id], valid[job_id] = self._jobs[job_id], entry
                continue
            for form in filter(None, (entry, self._valid.get(job_id))):
                try:
                    jobs[job_id], valid[job_id] = job_from(form, self._path, warnings), form
                    break
                except ConfigError as error:
                    problems.append(str(error))
        for job in jobs.values():
            notes = [] if job.is_paused else notes_on(valid[job.id], job, self._settings.now)
            warnings += [f'{self._path}: the job "{job.title}": {note}' for note in notes]
        return jobs, valid, problems, warnings

    def _forget_removed(self) -> None:
        """Delete the records of jobs that are gone.

        This is done only at a start, since a job may be missing for a moment while an editor saves.
        """
        for job_id in self._progress.keys() - self._jobs.keys():
            del self._progress[job_id]
            self._database.commit(state.put(PROGRESS, job_id, None), cron.prune(job_id, keep=0))

    def _start_if_due(self, job: Job, group: asyncio.TaskGroup) -> bool:
        """Return whether a run is due or requested. It is started, or skipped if the last one goes on."""
        progress, now, is_busy = self._progress[job.id], time.time(), job.id in self._running
        is_waiting = progress.next_at is None or progress.planned_at <= now < progress.next_at
        if not is_waiting and (writes := self._update_progress(job, now)):
            self._database.commit(*writes)
            progress = self._progress[job.id]
        scheduled = progress.next_at if progress.next_at is not None and progress.next_at <= now else None
        requested = None if is_busy else open_request(job, progress)
        if scheduled is None and requested is None:
            return False
        uow = self._recorder.begin(self._runner.source_of(job))
        due = min(requested or now, now)
        if scheduled is not None:
            due = self._catch_up(job, scheduled, now, uow)
            progress = past_due_time(job, progress, due, self._zone, now)
            if not is_busy:
                progress = replace(progress, completed=progress.completed + 1)
        if is_busy:
            self._record_not_run(job, [due], "skipped", "The run before it had not ended.", uow)
        else:
            run = Run(job.id, self._database.new_id(), due, "running", now)
            progress = replace(progress, last_started=now, last_request=requested or progress.last_request)
            uow.stage(cron.save([run]))
        self._progress[job.id] = progress = progress_of(job, progress, self._zone, now)
        recorded = uow.commit(state.put(PROGRESS, job.id, progress), cron.prune(job.id))
        if not is_busy:
            self._track(job, group.create_task(self._runner.perform(job, run, recorded)))
        return True

    def _catch_up(self, job: Job, due: float, now: float, uow: UnitOfWork) -> float:
        """Record all due times but the last as missed, and return the last."""
        missed: list[float] = []
        while (following := job.schedule.after(due, self._zone)) is not None and following <= now:
            missed.append(due)
            due = following
            if len(missed) == MAX_MISSED:
                self._record_not_run(job, missed[:-1], "missed", _WHY_MISSED, uow)
                reason = f"{_WHY_MISSED} That holds for every due time until {format_time(now, self._zone)}."
                self._record_not_run(job, missed[-1:], "missed", reason, uow)
                missed, due = [], now
        if missed:
            self._record_not_run(job, missed, "missed", _WHY_MISSED, uow)
        return due

    def _record_not_run(
        self, job: Job, times: list[float], status: str, reason: str, uow: UnitOfWork
    ) -> None:
        log.warning(f"A job was {status}. {reason}", job=job.id, times=len(times))
        uow.stage(cron.save([Run(job.id, self._database.new_id(), at, status, error=reason) for at in times]))
        due_at = format_time(times[0], self._zone)
        uow.notify(
            CronMissed(job_id=job.id, job_name=job.title, due_at=due_at, count=len(times), reason=reason)
        )

    def _track(self, job: Job, task: asyncio.Task[None]) -> None:
        def ended(_: object) -> None:
            self._running.pop(job.id, None)
            self._write_back_wanted.set()
            self._wake.set()

        self._running[job.id] = task
        task.add_done_callback(ended)

    async def _write_back_forever(self) -> None:
        """Copy each job's status into jobs.json, for people and programs that look there."""

        def copy(entries: list[Entry]) -> None:
            for entry in entries:
                # One that was edited since it was read is left as it is until its next run.
                if entry == valid.get(entry["id"]) and (fields := statuses.get(entry["id"])):
                    entry |= fields | {"repeat": repeat_of(entry) | fields["repeat"]}

        while True:
            await self._write_back_wanted.wait()
            self._write_back_wanted.clear()
            valid, reader = self._valid, self._database.reader
            statuses: dict[str, dict[str, Any]] = {
                job.id: status_fields(job, self._progress[job.id], last, self._zone)
                for job in self._jobs.values()
                if not job.is_paused and (last := cron.last_ended(reader, job.id))
            }
            try:
                # Taking the file's lock would make a new home folder while the old one is being replaced.
                if self._path.exists():
                    await asyncio.to_thread(change_entries, self._path, copy, self._zone)
            except ConfigError as error:
                log.info(f"The last runs are not copied into the jobs file. {error}")
            self.refresh()
            # Runs that end during this pause share one write. It is longer where the file is larger.
            await asyncio.sleep(max(1, len(self._jobs) / 10))
