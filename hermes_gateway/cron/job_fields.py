"""The many ways in which people, models and hermes-agent write a job's fields, and those that go unread."""

from typing import Any

from hermes_gateway.config.convert import plain_key
from hermes_gateway.config.settings import Settings
from hermes_gateway.cron.job import Job, Repeat
from hermes_gateway.cron.schedule import Schedule, is_time, means_no_value

_ZONE_KEYS = ("tz", "timezone", "time_zone")
_REPEAT_WORDS = {"forever": None, "once": 1}
_CHAT_TYPES = {"private": "dm", "channel": "group", "thread": "group", "supergroup": "group"}
#: Keys that are read under another name, describe a job, or record its past.
_HARMLESS_KEYS = (
    *_ZONE_KEYS,
    *("job_id", "skill", "display", "schedule_display", "description", "note", "notes", "comment", "tags"),
    *("run_claim", "fire_claim", "execution_id", "failure_streak", "monitor_state", "provider_snapshot"),
)
#: hermes-agent writes these into each job that it makes, if only as null, and this gateway never does.
_HERMES_AGENT_KEYS = {"paused_at", "paused_reason", "provider_snapshot", "model_snapshot"}
_HARMLESS_PREFIXES = ("_", "last_", "created", "updated", "paused_")


def repeat_of(entry: dict[str, Any]) -> dict[str, Any]:
    repeat = entry.get("repeat")
    return repeat if isinstance(repeat, dict) else {"times": repeat}


def zone_named_in(entry: dict[str, Any]) -> str:
    """Return the name of the job's own time zone, or an empty string."""
    schedule = entry.get("schedule")
    written = [*(schedule.items() if isinstance(schedule, dict) else ()), *entry.items()]
    names = (value for key, value in written if plain_key(key) in _ZONE_KEYS and not means_no_value(value))
    return str(next(names, "")).strip()


def is_from_hermes_agent(entry: dict[str, Any]) -> bool:
    return not entry.get("role") and not _HERMES_AGENT_KEYS.isdisjoint(entry)


def regularized(entry: dict[str, Any]) -> dict[str, Any]:
    """Return a copy with each field in the form that `Job` takes, except a schedule that is text."""
    fields = _with_values(entry)
    # These are kept as written, since "none" can be an id, a role's name, or all that a prompt says.
    kept = ("id", "role") if fields.get("script") or fields.get("skills") else ("id", "role", "prompt")
    fields |= {key: entry[key] for key in kept if key in entry}
    if entry.get("enabled", True) is None:
        fields["enabled"] = False
    if isinstance(schedule := fields.get("schedule"), dict):
        fields["schedule"] = {key: value for key, value in schedule.items() if plain_key(key) != "tz"}
        fields["schedule"]["tz"] = zone_named_in(entry)
    fields["repeat"] = repeat = repeat_of(fields)
    if isinstance(times := repeat.get("times"), str):
        repeat["times"] = _REPEAT_WORDS.get(plain_key(times), times)
    # hermes-agent repeats the first of `skills` here, and its older jobs have only this.
    if (skill := fields.pop("skill", None)) and "skills" not in fields:
        fields["skills"] = skill if isinstance(skill, list) else [skill]
    if entry.get("deliver") == "none":
        fields["deliver"] = "local"
    fields["is_from_hermes_agent"] = is_from_hermes_agent(entry)
    fields["origin"] = _origin(fields.get("origin"))
    # A flaw in the record of a job's past is no reason to stop the job.
    for key in ("created_at", "rescheduled_at", "next_run_at", "last_run_at", "last_status", "last_error"):
        value = fields.get(key)
        if not isinstance(value, str) or (key.endswith("_at") and not is_time(value)):
            fields.pop(key, None)
    return fields


def _with_values(written: dict[str, Any], depth: int = 1) -> dict[str, Any]:
    """Return a copy without the keys and items that mean "no value", down to the fields of a field."""
    kept: dict[str, Any] = {}
    for key, value in written.items():
        if isinstance(value, list):
            kept[key] = [item for item in value if not means_no_value(item)]
        elif isinstance(value, dict) and depth:
            kept[key] = _with_values(value, depth - 1)
        elif not means_no_value(value):
            kept[key] = value
    return kept


def _origin(written: object) -> dict[str, Any] | None:
    """Return the fields of a `Source`, or None for a remark such as "migrated by hand"."""
    if not isinstance(written, dict) or not {"platform", "user_id"} & set(map(plain_key, written)):
        return None
    kind = plain_key(str(written.get("chat_type", "dm")))
    return written | {"chat_type": _CHAT_TYPES.get(kind, kind)}


def notes_on(entry: dict[str, Any], job: Job, settings: Settings) -> list[str]:
    """Return a warning for each thing that the entry asks for and does not get, or not as it was meant."""
    fields, notes = _with_values(entry), []
    if fields.get("attach_to_session") is True:
        del fields["attach_to_session"]
    if fields.get("profile") == settings.home.profile:
        del fields["profile"]
    made_with, model = fields.pop("model_snapshot", ""), settings.model.default
    if made_with and not (job.model or job.no_agent) and str(made_with).lower() != model.lower():
        notes.append(f'It was made for the model {made_with}, and runs with {model}. Set "model" to choose.')
    unread = _unread(fields, Job.__struct_fields__)
    unread += [f"schedule.{key}" for key in _unread(fields.get("schedule"), Schedule.__struct_fields__)]
    unread += [f"repeat.{key}" for key in _unread(fields.get("repeat"), Repeat.__struct_fields__)]
    if unread:
        names = ", ".join(name[:40] for name in unread[:10])
        notes.append(f"It runs as if these fields were not there: {names}. Take them out, or pause it.")
    if len(parts := job.schedule.expr.split()) > 5:
        notes.append(f"Its sixth cron field is taken for seconds, so it runs by {' '.join(parts[:5])}.")
    if job.enabled_toolsets == () and not (job.is_from_hermes_agent or job.role or job.no_agent):
        notes.append('It has no tools, since "enabled_toolsets" is empty. Take that out to give it all.')
    return notes


def _unread(written: object, known: tuple[str, ...]) -> list[str]:
    return [
        key
        for key, value in (written.items() if isinstance(written, dict) else ())
        if plain_key(key) not in (*known, *_HARMLESS_KEYS)
        and not plain_key(key).startswith(_HARMLESS_PREFIXES)
        and value not in ([], {})
    ]
