"""Failures that only the operator can mend."""

#: sysexits' EX_CONFIG. The systemd unit does not restart on it.
EXIT_BAD_CONFIG = 78


class ConfigError(Exception):
    """The text names file, line, cause and cure."""

    exit_code = EXIT_BAD_CONFIG


class StorageError(ConfigError):
    """A file cannot be used for a reason that may pass, such as a full disk."""

    #: sysexits' EX_IOERR. The systemd unit keeps trying, so the gateway is back when the disk is.
    exit_code = 74
