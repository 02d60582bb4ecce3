"""Describe and log a failure to load. People grep for these lines, so how they begin is fixed."""

import traceback
from pathlib import Path

import structlog

from hermes_gateway.hooks.extension import Extension, ExtensionLoadError
from hermes_gateway.hooks.missing_imports import cure_for

log = structlog.get_logger("hermes.hooks")

_SKIPPED = ("invalid HOOK.yaml", "no events declared", "no 'handle' function found")


def explain(extension: Extension, error: BaseException) -> str:
    """Return the cause, with the last line of the extension's own code that led to it."""
    if isinstance(error, ExtensionLoadError):
        return str(error)
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        frame for frame in frames if extension.path and Path(frame.filename).is_relative_to(extension.path)
    ]
    location = f" ({own[-1].filename}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{location}{cure_for(error)}"


def report(extension: Extension, error: BaseException) -> str:
    """Log the failure, and return its explanation."""
    why = explain(extension, error)
    if why.startswith(_SKIPPED):
        log.error(f"[hooks] Skipping {extension.name}: {why}", hook=extension.name)
    else:
        noun = "plugin" if extension.kind == "plugin" else "hook"
        label = extension.id if extension.kind in ("plugin", "hook") else extension.name
        trace = None if isinstance(error, ExtensionLoadError) else error
        log.error(f"[hooks] Error loading {noun} {label}: {why}", hook=extension.name, exc_info=trace)
    return why
