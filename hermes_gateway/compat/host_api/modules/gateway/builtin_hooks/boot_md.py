"""The built-in hook `boot-md`, for extensions that call it themselves."""

import importlib.util
from typing import Any

from hermes_gateway.config.paths import shipped_folder


async def handle(event_type: str, context: dict[str, Any]) -> None:
    spec = importlib.util.spec_from_file_location(
        __name__, shipped_folder("hooks_builtin/boot-md") / "handler.py"
    )
    assert spec and spec.loader
    spec.loader.exec_module(hook := importlib.util.module_from_spec(spec))
    hook.handle(event_type, context)
