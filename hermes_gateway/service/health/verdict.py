"""What a status snapshot means. `status`, systemd, the home channel and /readyz all judge by this."""

from typing import Any

Snapshot = dict[str, Any]


def problems(snapshot: Snapshot) -> dict[str, str]:
    """Return everything that is wrong, by the name of its part, which stays the same if the text changes."""
    found = {}
    for name, platform in snapshot["platforms"].items():
        receiving, sending = platform["receiving"], platform["sending"]
        if receiving["state"] == "starting":
            found[f"platform:{name}:receiving"] = f"{name} has not connected yet."
        elif receiving["state"] != "ok":
            found[f"platform:{name}:receiving"] = f"{name} cannot receive: {receiving['last_error']}"
        # With nothing to send there is no telling whether sending works again.
        if sending["failing_since"] and snapshot["outbox"]["waiting"]:
            found[f"platform:{name}:sending"] = f"{name} cannot send: {sending['last_error']}"
    found |= {part: fault["text"] for part, fault in snapshot["faults"].items()}
    for each in snapshot["extensions"]:
        if is_troubled(each):
            found[f"{each['kind']}:{each['id']}"] = trouble_of(each)
    if count := snapshot["outbox"]["parked"]:
        found["outbox:parked"] = f"Messages that could not be sent: {count}. See `hermes outbox list`."
    if count := snapshot["inbox"]["parked"]:
        found["inbox:parked"] = f"Messages that could not be answered: {count}. See `hermes outbox list`."
    return found


def is_troubled(extension: dict[str, Any]) -> bool:
    return extension["state"] not in ("loaded", "loading", "disabled")


def trouble_of(extension: dict[str, Any]) -> str:
    why = "; ".join(extension["problems"]) or extension["last_error"]
    return f"{extension['kind']} {extension['name']} ({extension['state']}): {why}"


def blocking_parts(snapshot: Snapshot) -> list[str]:
    """Return the parts that keep messages from coming in or going out."""
    parts = [
        part
        for part in problems(snapshot)
        if part.startswith(("platform:", "database")) or part in ("backlog", "outbox")
    ]
    return parts if snapshot["ready"] else ["gateway", *parts]


def summary(snapshot: Snapshot) -> str:
    """Describe the gateway's state in one line."""
    if texts := list(problems(snapshot).values()):
        return f"{len(texts)} problems. {texts[0]}" if len(texts) > 1 else f"1 problem. {texts[0]}"
    if not snapshot["ready"]:
        return "Starting or stopping."
    return (
        f"Healthy on {', '.join(snapshot['platforms'])}; turns running: {snapshot['turns_running']}, "
        f"inbox: {snapshot['inbox']['waiting']}, outbox: {snapshot['outbox']['waiting']}"
    )
