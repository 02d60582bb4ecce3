"""Keeps the baseline of each running confined command, and sweeps against it."""

import contextlib
import itertools
import os
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from hermes_gateway.config.paths import PACKAGE
from hermes_gateway.system.child_process import BARE_PYTHON
from hermes_gateway.tools.sandbox.git.activity import Activity, activity_at_rest
from hermes_gateway.tools.sandbox.git.disk import lasting_identity
from hermes_gateway.tools.sandbox.git.mounts import CommandLine, Mount, choose_mounts
from hermes_gateway.tools.sandbox.git.records import OPEN, Baseline, Records, sandbox_repositories
from hermes_gateway.tools.sandbox.git.repository import Surroundings
from hermes_gateway.tools.sandbox.git.survey import Survey, Surveyor
from hermes_gateway.tools.sandbox.git.sweep import sweep, sweep_abandoned
from hermes_gateway.tools.sandbox.git.walker import Walker

MAX_SENTENCES = 10
#: Waits for this process to die, and sweeps if a command was running. The pause lets that command die too.
_AFTER_DEATH = f"""trap '' HUP INT TERM; read -r _
    for record in "$0"/*{OPEN}; do [ -e "$record" ] && sleep 0.2 && exec "$@"; done"""
_RECOVER = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from hermes_gateway.tools.sandbox.git.sweep import recover; recover(sys.argv[2])"
)


@dataclass(eq=False)
class Run:
    """One confined command, from before its start until it has been swept."""

    name: str
    baseline: Baseline
    background: bool
    mounts: list[Mount]
    matches: list[str]
    pid: int | None = None
    ended: bool = False
    #: Its processes' activity just before the last sweep, if they were all at rest.
    activity: Activity | None = None
    done: list[str] = field(default_factory=list)
    for_person: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


class Sweeper:
    """The guard's work on disk. Its methods block, are safe on any thread, and may raise `OSError`."""

    def __init__(self, home: str, walker: Walker) -> None:
        self._home, self._surveyor = home, Surveyor(walker)
        self._lock = threading.Lock()
        self._runs: list[Run] = []
        self._numbers = itertools.count()
        self._records = Records(home)
        self._shell = subprocess.Popen(
            (
                *("/bin/sh", "-c", _AFTER_DEATH, self._records.folder),
                *(*BARE_PYTHON, "-c", _RECOVER, str(PACKAGE.parent), home),
            ),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.defpath},
            start_new_session=True,
        )

    def begin(self, around: Surroundings, command: CommandLine, may_open: Callable[[str], bool]) -> Run:
        """Take a command's baseline. `may_open` says whether a Git folder elsewhere may be made writable."""
        with self._lock:
            # What other commands have planted must not get into this baseline. If something cannot be
            # disarmed, confined commands still run, since one may be needed to remove it.
            recovered = []
            with contextlib.suppress(OSError):
                recovered = sweep_abandoned(self._records, self._surveyor)
            for other in list(self._runs):
                if any(map(around.holds, other.baseline.around.folders)) or any(
                    map(other.baseline.around.holds, around.folders)
                ):
                    self._sweep(other)
            shared = [each for each in self._shared_git_dirs(around) if may_open(each)]
            around = around._replace(folders=(*around.folders, *shared))
            survey = self._survey(around)
            persons = self._persons(survey)
            mounts = [Mount(each, True) for each in shared] + choose_mounts(survey, around, persons, command)
            read_only = {each.path: lasting_identity(each.path) for each in mounts if not each.writable}
            baseline = Baseline(around, survey.keys(), persons, read_only)
            run = Run(str(next(self._numbers)), baseline, command.background, mounts, survey.matches)
            run.done += recovered
            self._records.save(run.name, baseline)
            self._runs.append(run)
            return run

    def check(self, run: Run, *, ended: bool = False) -> None:
        """Sweep for one command."""
        with self._lock:
            if run in self._runs:
                run.ended |= ended
                self._sweep(run)

    def check_all(self) -> tuple[list[str], list[str]]:
        """Sweep for all commands. Returns what was done, and what failed."""
        with self._lock:
            done, failed = sweep_abandoned(self._records, self._surveyor), []
            for run in list(self._runs):
                done += self._sweep(run, before_outside=True)
                failed += run.failed
            return done, failed

    def close(self) -> None:
        with self._lock:
            # A command that was never swept is left to the shell.
            self._records.close()
            self._shell.communicate()

    def _shared_git_dirs(self, around: Surroundings) -> list[str]:
        """Return the Git folders, elsewhere, of the writable folders that are worktrees or submodules."""
        shared = []
        for folder in around.folders:
            if os.path.isfile(f"{folder}/.git"):
                repository = self._surveyor.repository(folder, True, around, self._at_rest())
                if repository.points_back() and not around.holds(repository.common_dir):
                    shared.append(repository.common_dir)
        return sorted(set(shared))

    def _at_rest(self) -> bool:
        return all(run.ended for run in self._runs)

    def _survey(self, around: Surroundings) -> Survey:
        return self._surveyor.survey(around, at_rest=self._at_rest())

    def _persons(self, survey: Survey) -> set[str]:
        return {each.identity for each in survey.repositories} - sandbox_repositories(self._home).keys()

    def _sweep(self, run: Run, before_outside: bool = False) -> list[str]:
        pid, baseline = None if run.ended else run.pid, run.baseline
        earlier, run.activity = run.activity, activity_at_rest(pid) if pid else None
        survey = self._survey(baseline.around)
        if pid and earlier and earlier == activity_at_rest(pid):
            # The command has not run since the last sweep, so whatever changed is another's doing.
            baseline.accepted |= survey.keys()
            baseline.persons |= self._persons(survey)
        may_wait = not (run.ended or run.background or before_outside)
        outcome = sweep(baseline, survey, self._surveyor, self._records, keep_unfinished=may_wait)
        # What was only spared must not be taken for the person's when the command is next found at rest.
        if outcome.failed or outcome.has_spared:
            run.activity = None
        run.done = (run.done + outcome.done)[: MAX_SENTENCES + 1]
        # The longer a command lives, the likelier it is that the person made the thing.
        doubtful = outcome.done if run.background else outcome.for_person
        run.for_person = (run.for_person + doubtful)[:MAX_SENTENCES]
        run.failed = outcome.failed[:MAX_SENTENCES]
        for each in self._runs:
            each.baseline.accepted -= outcome.keys
        if run.ended and not run.failed:
            self._runs.remove(run)
            self._records.discard(run.name)
        else:
            self._records.save(run.name, baseline)
        return outcome.done
