"""Restoring a home folder: unpack and check the backup in a staging folder, and only then swap files."""

import contextlib
import filecmp
import os
import shutil
import time
from pathlib import Path

from msgspec.structs import replace

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.backup import mounts, swap, unfinished
from hermes_gateway.service.backup.archive import DATABASES, ArchiveReader, BackupError, Entry
from hermes_gateway.service.backup.contents import OUTGOING, describe, is_untouched
from hermes_gateway.service.backup.databases import DatabasePlacer, refuse_if_open
from hermes_gateway.service.backup.swap import Plan, Step
from hermes_gateway.service.lock import AlreadyRunning, hold_lock, holder
from hermes_gateway.store import restoring
from hermes_gateway.store.search import transcript_search
from hermes_gateway.store.sqlite import snapshot


def restore(home: Home, source: Path, force: bool) -> list[str]:
    """Restore a backup, and return the lines of a report. The home stays locked until the process ends."""
    if home.restore_plan.exists():
        _lock(home)
        plan = swap.resume(home)
        if plan.source != str(source):
            raise BackupError(
                f"An interrupted restore of {plan.source} is finished now. To restore {source} over it, "
                "run this again."
            )
        return plan.report
    if not source.exists():
        raise BackupError(f"There is no {source}.")
    with contextlib.ExitStack() as stack:
        reader = None if source.is_dir() else ArchiveReader(source, stack.enter_context(source.open("rb")))
        _lock(home)
        planner = RestorePlanner(home, source, force, is_whole_home=reader is not None)
        stack.callback(planner.clean_up)
        plan = planner.from_archive(reader) if reader else planner.from_folder()
        swap.carry_out(home, plan)
    return plan.report


def _lock(home: Home) -> None:
    try:
        hold_lock(home)
    except AlreadyRunning as error:
        if not (process := holder(home)):
            raise BackupError(str(error)) from None
        raise BackupError(
            f"A gateway is running for {home.root} (process {process}). Stop it with `hermes gateway stop`."
        ) from None


class RestorePlanner:
    """Prepares a restore and its plan, and changes nothing that the home folder holds."""

    def __init__(self, home: Home, source: Path, force: bool, is_whole_home: bool) -> None:
        self._home = home
        self._source = source
        self._force = force
        self._root = home.root.resolve()
        self._folder = swap.staging_folder(home)
        self._staged, self._databases = self._folder / "home", self._folder / "databases"
        self._kept = swap.unused(home.root / "backups" / time.strftime("before-restore-%Y%m%d-%H%M%S"))
        self._placer = DatabasePlacer(home, self._staged if is_whole_home else None, self._kept.name)
        self._notes: list[str] = []
        self._mount_points = mounts.mount_points_in(self._root)
        shutil.rmtree(self._folder, ignore_errors=True)
        for folder in (self._folder, self._staged, self._databases):
            folder.mkdir(mode=0o700)

    def clean_up(self) -> None:
        if not self._home.restore_plan.exists():
            shutil.rmtree(self._folder, ignore_errors=True)
            for step in self._placer.steps:
                Path(step.staged).unlink(missing_ok=True)

    def from_archive(self, reader: ArchiveReader) -> Plan:
        manifest = reader.manifest
        for entry in manifest.entries:
            parts = entry.path.split("/")
            if is_untouched(parts[0]) and "/".join(parts[:2]) not in OUTGOING:
                raise reader.refusal(entry.path)
        present = [path for path in sorted(self._root.iterdir()) if not is_untouched(path.name)]
        present = [path for path in present if path != self._source.resolve()]
        self._require_force(present)
        if reader.size > (free := shutil.disk_usage(self._folder).free):
            raise BackupError(
                f"The backup takes {reader.size / 1e6:.0f} MB, and the disk of {self._home.root} has "
                f"{free / 1e6:.0f} MB free. Free some space. Nothing was changed."
            )
        reader.unpack(self._staged, self._databases)
        settings = self._settings_in(self._staged)
        work = self._hold_back(settings, Home(self._staged).jobs, manifest.home)
        self._relink(manifest.entries)
        self._stage_databases(settings)

        names = {*os.listdir(self._staged), *(path.name for path in present if not _is_wal(path))}
        paths = [*sorted(names - {"cache"}), *(path for path in OUTGOING if (self._staged / path).exists())]
        steps = [step for path in paths for step in self._steps_around_mounts(path)]
        left_out = [
            each
            for each in manifest.left_out
            if not is_untouched(each.path) and each.path != transcript_search.FILE
        ]
        self._notes += describe([each for each in left_out if not os.path.exists(self._root / each.path)])
        made = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(manifest.created_at))
        heading = f"Restored {self._home.root} as it was at {made}."
        return self._plan(heading, steps, work, carried_over=[each.path for each in left_out])

    def from_folder(self) -> Plan:
        """Plan the restore of a backup from version 0.1, which is a folder with only the databases."""
        if not (self._source / "gateway.db").is_file():
            raise BackupError(f"{self._source} is not a backup: it holds no gateway.db.")
        for name in DATABASES:
            if (self._source / name).exists():
                snapshot.copy_at_rest(self._source / name, self._databases / name)
                # A folder has no checksums, unlike an archive.
                snapshot.require_whole(self._databases / name, self._source / name)
        settings = self._settings_in(self._home.root)
        work = self._hold_back(settings, self._home.jobs, str(self._home.root))
        steps = [self._step(transcript_search.FILE)]
        jobs = unfinished.jobs_file_from(self._databases / "gateway.db")
        if jobs and not os.path.lexists(self._home.jobs):
            (staged := Home(self._staged).jobs).parent.mkdir(mode=0o700)
            staged.touch(0o600)
            staged.write_text(jobs, "utf-8")
            steps.append(self._step("cron/jobs.json"))
            self._notes.append(f"{self._home.jobs} was missing, and is rebuilt from the database.")
        self._stage_databases(settings)
        heading = (
            f"Restored the databases of {self._home.root}. The backup holds no settings, notes or hooks."
        )
        return self._plan(heading, steps, work, carried_over=[])

    def _plan(self, heading: str, steps: list[Step], work: list[str], carried_over: list[str]) -> Plan:
        steps = steps + self._placer.steps
        asides = [Path(step.aside) for step in steps if _holds_something(Path(step.place))]
        kept = {self._kept if aside.is_relative_to(self._folder) else aside.parent for aside in asides}
        report = [heading, *self._notes, *self._placer.notes]
        report += [f"What was replaced is kept in {folder}." for folder in sorted(kept)]
        report.append("Unfinished work:" if work else "Unfinished work: none.")
        report += [f"  {line}" for line in work]
        self._give_to_owner()
        return Plan(str(self._source), steps, carried_over, str(self._kept), report)

    def _steps_around_mounts(self, path: str) -> list[Step]:
        """Return the steps that replace `path`: just one, unless it is or holds a mount point.

        Such a folder cannot be moved, so it stays and each entry in it is replaced.
        """
        place, staged = self._root / path, self._staged / path
        if not any(each.is_relative_to(place) for each in self._mount_points):
            return [self._step(path)]
        has_copy = staged.is_dir() and not staged.is_symlink()
        # What was mounted only after the backup is somebody's own folder, which must not be emptied.
        if place.is_dir() and os.access(place, os.W_OK) and (has_copy or place not in self._mount_points):
            names = {each.name for each in place.iterdir() if not _is_wal(each)}
            names.update(os.listdir(staged) if has_copy else ())
            names -= {"lost+found", mounts.DRAFT}
            return [step for name in sorted(names) for step in self._steps_around_mounts(f"{path}/{name}")]
        if path.endswith(".db") or Home(self._root).jobs.is_relative_to(place):
            # Databases and jobs must match each other, so it is better that the restore fails here.
            return [self._step(path)]
        if not _same(str(staged), str(place)):
            self._notes.append(f"{place} is mounted from elsewhere, and is left as it is.")
        return []

    def _step(self, path: str) -> Step:
        staged = self._staged / path
        return Step(
            place=str(self._root / path),
            aside=str(swap.replaced_folder(self._home) / path),
            staged=str(staged) if os.path.lexists(staged) else "",
            is_database=path.endswith(".db"),
        )

    def _require_force(self, paths: list[Path]) -> None:
        if not self._force and (taken := [path for path in paths if _holds_something(path)]):
            more = f" and {len(taken) - 1} more" if len(taken) > 1 else ""
            raise BackupError(
                f"This would replace {taken[0]}{more}. Give --force to do so; what is replaced is kept."
            )

    def _settings_in(self, root: Path) -> Settings:
        """Load the settings in `root`, as the home folder will have them."""
        try:
            settings = load_settings(Home(root))
        except ConfigError as error:
            problem = str(error).replace(str(root), str(self._home.root))
            self._notes.append(f"The settings do not load, so memory.db has its default place. {problem}")
            settings = load_settings(self._home, config_text="", env_text="")
        return replace(settings, home=self._home)

    def _hold_back(self, settings: Settings, jobs_file: Path, old_home: str) -> list[str]:
        """Keep the unpacked database's unfinished work from running, and return lines that list it."""
        refuse_if_open(self._home.database)
        replaced = restoring.read_replaced(self._home.database)
        if count := replaced.unfinished:
            self._notes.append(
                f"Unfinished messages and replies that stay in the replaced database: {count}."
            )
        database = self._databases / "gateway.db"
        if not (database.exists() or jobs_file.exists()):
            return []
        try:
            lines = unfinished.hold_back(database, jobs_file, zone_of(settings), replaced)
        except ConfigError as error:
            # The error names the unpacked copy, whose path would mean nothing to the operator.
            raise BackupError(str(error).replace(str(database), f"gateway.db in {self._source}")) from None
        restoring.move_uploads(database, f"{old_home}/cache/", f"{self._home.root}/cache/")
        return lines

    def _stage_databases(self, settings: Settings) -> None:
        memory = settings.memory.sqlite.file(self._home.root)
        for name, path in (("gateway.db", self._home.database), ("memory.db", memory)):
            if (self._databases / name).exists():
                target = self._placer.real_path(path)
                refuse_if_open(target)
                self._require_force([target])
                self._placer.stage(self._databases / name, target)

    def _relink(self, entries: list[Entry]) -> None:
        """Turn the copy of what a link led to back into the link, if it leads to the same content here."""
        all_files = [f"{entry.path}/" for entry in entries if entry.kind == "file"]
        for linked in reversed([entry for entry in entries if entry.link and entry.kind != "link"]):
            copy = self._staged / linked.path
            # A relative target starts at a folder that need not exist yet.
            target = os.path.normpath((self._root / linked.path).parent / linked.link)
            prefix = f"{linked.path}/"
            files = [each[len(linked.path) : -1] for each in all_files if each.startswith(prefix)]
            if os.path.exists(target) and all(_same(f"{copy}{each}", f"{target}{each}") for each in files):
                if linked.kind == "folder":
                    shutil.rmtree(copy)
                copy.unlink(missing_ok=True)
                copy.symlink_to(linked.link)
            else:
                state = "has changed" if os.path.exists(target) else "is missing"
                self._notes.append(f"{linked.path} was a link to {target}, which {state}. It is a copy now.")

    def _give_to_owner(self) -> None:
        """When root restores, hand the files to the user whose home folder it is."""
        owner = self._root.stat()
        if os.geteuid() == 0 and owner.st_uid != 0:
            folders = [self._kept.parent, self._root / "cache"]
            for folder in folders:
                folder.mkdir(mode=0o700, exist_ok=True)
            waiting = [Path(step.staged) for step in self._placer.steps]
            for path in (self._home.lock, *folders, *waiting, *self._staged.rglob("*")):
                os.lchown(path, owner.st_uid, owner.st_gid)


def _is_wal(path: Path) -> bool:
    """Whether it moves with its database, and so needs no step of its own."""
    database, _, suffix = path.name.rpartition("-")
    return suffix in ("wal", "shm") and database.endswith(".db") and path.with_name(database).exists()


def _holds_something(path: Path) -> bool:
    return path.is_symlink() or (any(path.iterdir()) if path.is_dir() else path.exists())


def _same(copy: str, original: str) -> bool:
    try:
        return filecmp.cmp(copy, original, shallow=False)
    except OSError:
        return False
