"""Running the programs that speak, transcribe and convert audio.

Words and recordings reach a program as files in a private folder, and never as part of its command line.
"""

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from hermes_gateway.config.secrets import Secrets, scrubbed_environment
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.speech import SpeechCommand
from hermes_gateway.models.base import ModelError
from hermes_gateway.system.child_process import run_child
from hermes_gateway.system.python_imports import safe_import_variables

MAX_AUDIO_BYTES = 25 << 20


def how_to_install(extra: str) -> str:
    return f"run `{sys.executable} -m pip install '.[{extra}]'` in your clone of hermes-gateway"


def find_program(name: str, settings: Settings) -> str | None:
    """Look on PATH, and then beside the gateway's Python, where the programs of its extras are."""
    folders = (*settings.environment.get("PATH", os.defpath).split(":"), os.path.dirname(sys.executable))
    return shutil.which(name, path=":".join(filter(os.path.isabs, folders)))


@contextmanager
def private_folder() -> Iterator[Path]:
    """Yield a folder that is deleted afterwards. Trouble with its files is raised as `ModelError`."""
    try:
        with tempfile.TemporaryDirectory(prefix="hermes-speech-", ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        raise ModelError(f"{error.filename or 'A temporary file'}: {error.strerror}.") from None


async def run_program(
    name: str,
    argv: Sequence[str],
    settings: Settings,
    timeout: float,
    *,
    cure: str = "",
    stdin: bytes | None = None,
    variables: Mapping[str, str] | None = None,
) -> str:
    """Return what the program printed. Raises a `ModelError` that calls it `name` and ends with `cure`."""
    environment = scrubbed_environment(settings) | dict(variables or {})
    try:
        done = await run_child(argv, env=environment, timeout=timeout, cwd=settings.home.root, stdin=stdin)
    except OSError as error:
        raise ModelError(f"{name} cannot be started: {argv[0]}: {error.strerror}.", cure=cure) from None
    if done.timed_out:
        raise ModelError(f"{name} did not finish within {timeout:g} s.", cure=cure)
    if done.code:
        last_line = Secrets(settings).mask(done.stderr).strip().rpartition("\n")[2][-300:].rstrip(".")
        raise ModelError(f"{name} failed with status {done.code}: {last_line or 'no message'}.", cure=cure)
    return done.stdout


async def run_command(
    config_key: str,
    entry: SpeechCommand,
    values: Mapping[str, object],
    settings: Settings,
    stdin: bytes | None = None,
) -> str:
    """Run an operator's shell command, with each `{name}` that `values` has filled in as one word."""
    if not entry.command.strip():
        raise ModelError(f"{config_key} has no `command`. Add one in {settings.home.config}.")
    placeholder = rf"""(?<!\$)(["']?)\{{({"|".join(values)})\}}\1"""
    line = re.sub(placeholder, lambda found: shlex.quote(str(values[found[2]])), entry.command)
    passed = {name: value for name, value in settings.environment.items() if name in entry.env_passthrough}
    return await run_program(
        f"The command of {config_key}",
        ("/bin/sh", "-c", line),
        settings,
        entry.timeout,
        cure="Check the command and its timeout, and that its program is installed.",
        stdin=stdin,
        variables=passed | safe_import_variables(line),
    )


def read_audio(path: Path, maker: str) -> bytes:
    """Return the file that a program was to write."""
    if not (path.is_file() and (size := path.stat().st_size)):
        raise ModelError(f"{maker} wrote no audio. It must write the file that `{{output_path}}` names.")
    if size > MAX_AUDIO_BYTES:
        raise ModelError(f"{maker} wrote more than {MAX_AUDIO_BYTES >> 20} MiB. Speak a shorter text.")
    return path.read_bytes()
