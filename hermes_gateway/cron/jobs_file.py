"""Reading and changing cron/jobs.json, which several programs and people share.

A change is made to what the file holds at that moment, under a lock, and keeps all that it does not
know. A file that cannot be read is never written. What was last written is kept beside it, so that an
editor which saves an old copy costs no job that was made since.
"""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from hermes_gateway.config.convert import Converter, Keys, plain_key
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.edit import replace_file
from hermes_gateway.config.text_file import MAX_BYTES, read_text
from hermes_gateway.cron.job import Job
from hermes_gateway.cron.job_fields import regularized, zone_named_in
from hermes_gateway.cron.json_mistakes import explain
from hermes_gateway.cron.schedule import format_time, parse_schedule, parse_time
from hermes_gateway.outside_json import fix_surrogates_deep

T = TypeVar("T")
#: A job as it is written in the file, unchecked.
Entry = dict[str, Any]


def read_entries(path: Path, warnings: list[str] | None = None) -> list[Entry]:
    """Return the file's entries, each with an id. Raises `ConfigError` if the file cannot be read."""
    warnings = [] if warnings is None else warnings
    document, entries = _parse(path, text := _text(path), warnings)
    if unseen := _made_since(path, text, document):
        ids = ", ".join(entry["id"] for entry in unseen)
        warnings.append(f"An old copy of {path} was saved. The jobs made since are put back: {ids}.")
    return entries + unseen


def job_from(entry: Entry, path: Path, warnings: list[str] | None = None) -> Job:
    """Check an entry of the file at `path`, and return its job. Raises `ConfigError`."""

    def subject(keys: Keys) -> str:
        job = f'{path}: the job "{str(entry.get("name") or entry["id"])[:60]}"'
        return f"{job}: {'.'.join(map(str, keys))}" if keys else job

    converter = Converter(subject, [] if warnings is None else warnings)
    fields = regularized(entry)
    if isinstance(text := fields.get("schedule"), str):
        try:
            fields["schedule"] = msgspec.to_builtins(parse_schedule(text, UTC, None, zone_named_in(entry)))
        except ValueError as error:
            raise ConfigError(f"{subject(('schedule',))} is not valid: {error}") from None
    job: Job = converter.convert(Job, fields, ())
    if job.is_from_hermes_agent and job.schedule.kind == "cron":
        job = replace(job, schedule=replace(job.schedule, either_day=True))
    if "self" in job.context_from:
        return replace(job, context_from=tuple(job.id if it == "self" else it for it in job.context_from))
    return job


def change_entries(path: Path, change: Callable[[list[Entry]], T], zone: tzinfo = UTC) -> T:
    """Let `change` edit the entries in place, save them, and return its result. It blocks.

    `change` is called again if an editor saves the file meanwhile.
    """
    try:
        with _locked(path.parent):
            for _ in range(10):
                document, entries = _parse(path, text := _text(path))
                before = json.dumps(entries)
                entries += _made_since(path, text, document)
                outcome = change(entries)
                if json.dumps(entries) == before:
                    return outcome
                document["updated_at"] = format_time(time.time(), zone)
                if _replace(path, text, json.dumps(document, indent=2, ensure_ascii=False) + "\n"):
                    return outcome
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
    raise ConfigError(f"{path} keeps being changed by another program. Try again.")


def _text(path: Path) -> str | None:
    return read_text(path) if os.path.lexists(path) else None


def _last_written(path: Path) -> Path:
    return path.with_name(f".{path.name}.last")


def _made_since(path: Path, text: str | None, document: dict[str, Any]) -> list[Entry]:
    """Return the jobs that are missing from the file only because an old copy of it was saved.

    A job that is newer than a copy's `updated_at` was never in that copy, so nobody took it out.
    """
    try:
        copied_at = parse_time(str(document.get("updated_at")), UTC)
        if (last := _text(_last_written(path))) == text:
            return []
        present = {entry["id"] for entry in document["jobs"]}
        last_document, entries = _parse(path, last)
        written_at = parse_time(str(last_document.get("updated_at")), UTC)
        return [
            entry
            for entry in entries
            if entry["id"] not in present
            and entry.get("created_at")
            and copied_at < parse_time(str(entry["created_at"]), UTC) <= written_at
        ]
    except (ConfigError, ValueError):
        return []


def _parse(
    path: Path, text: str | None, warnings: list[str] | None = None
) -> tuple[dict[str, Any], list[Entry]]:
    """Return the whole document and its list of entries.

    Of a key that is written twice, the last counts. Without `warnings` that is an error, so that no save
    drops the first.
    """

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.get(key, value) != value:
                problem = f'{path}: "{key[:60]}" is written twice in one place. Keep one.'
                if warnings is None:
                    raise ConfigError(problem)
                warnings.append(f"{problem} Until then the last counts, and the file is not changed.")
            found[key] = value
        return found

    try:
        # It is not strict, since people press Enter inside a prompt.
        document = json.loads("[]" if text is None else text, object_pairs_hook=unique, strict=False)
        if text and "\\ud" in text.lower():
            # Half of a surrogate pair, as in an emoji that was cut, can be neither stored nor sent.
            document = fix_surrogates_deep(document)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path}{explain(error)}") from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{path}: a value is too large or too deep. Mend it, or move it away.") from None
    document = _respelled(document, ("jobs",)) if isinstance(document, dict) else {"jobs": document}
    entries = document.setdefault("jobs", [] if document.keys() <= {"updated_at", "version"} else None)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ConfigError(f'{path}: it must look like {{"jobs": [{{...}}, {{...}}]}}. Mend it.')
    entries[:] = [_respelled(entry, Job.__struct_fields__) for entry in entries]
    for entry in entries:
        # An entry written by hand may have no id. It gets the same one each time, until that is saved.
        entry["id"] = str(entry.get("id") or entry.get("job_id") or "").strip() or _digest(entry)
    return document, entries


def _digest(entry: Entry) -> str:
    traits = [entry.get(key) for key in ("name", "prompt", "script", "schedule")]
    return hashlib.sha256(json.dumps(traits).encode()).hexdigest()[:12]


def _respelled(written: dict[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    """Return a copy in which keys such as `runAt` have the spelling that `known` has."""
    spelled: dict[str, Any] = {}
    for key, value in written.items():
        name = _meant(key, known)
        spelled[key if name in written or name in spelled else name] = value
    return spelled


@functools.lru_cache(maxsize=256)
def _meant(key: str, known: tuple[str, ...]) -> str:
    letters = plain_key(key).replace("_", "")
    return next((name for name in known if name.replace("_", "") == letters), key)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(folder / ".jobs.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _replace(path: Path, expected: str | None, text: str) -> bool:
    """Write `text` and return True, unless the file has ceased to hold `expected`."""
    content = text.encode(errors="replace")
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path} would grow past its limit of 1 MiB. Remove jobs, or shorten prompts.")
    # An editor takes no lock, so the file is looked at once more, as late as can be.
    if not replace_file(path, content.decode(), only_if=lambda: _text(path) == expected):
        return False
    with contextlib.suppress(OSError):
        replace_file(_last_written(path), content.decode())
    return True
