"""Reading the files that an operator writes by hand."""

from pathlib import Path

from hermes_gateway.config.errors import ConfigError

MAX_BYTES = 1 << 20


def read_text(path: Path, *, missing_ok: bool = False) -> str:
    """Return a file's text with its line ends unchanged and without a byte-order mark.

    Raises `ConfigError` if it cannot be read, is larger than 1 MiB, or is not UTF-8.
    """
    try:
        # A link to nowhere is not a missing file: it must not turn into the defaults.
        if missing_ok and not path.is_symlink() and not path.exists():
            return ""
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path}: this is not a regular file. Move it away.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(
            f"{path}: cannot be read ({error.strerror}). Check that it is there and that you may read it."
        ) from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path}: the file is larger than the limit of 1 MiB. Move long texts out of it.")
    try:
        text = data.decode("utf-8-sig")
        if "\0" not in text:
            return text
        position = data.index(0)
    except UnicodeDecodeError as error:
        position = error.start
    line = data.count(b"\n", 0, position) + 1
    raise ConfigError(f"{path}:{line}: this is not UTF-8 text. Save the file again as UTF-8.")
