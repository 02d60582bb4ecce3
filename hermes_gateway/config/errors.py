"""Errors that only the operator can fix, and the exit status for each."""

#: sysexits' EX_CONFIG. The systemd unit does not restart on it.
EXIT_BAD_CONFIG = 78


class ConfigError(Exception):
    """A setting or a file is wrong. The message names the file, the line, the cause and the fix."""

    exit_code = EXIT_BAD_CONFIG


class StorageError(ConfigError):
    """A file cannot be used for a reason that may pass, such as a full disk."""

    #: sysexits' EX_IOERR. The systemd unit keeps trying, so the gateway is back when the disk is.
    exit_code = 74
