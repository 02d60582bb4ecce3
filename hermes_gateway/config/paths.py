"""The paths of files in the home folder, and of those that come with the package."""

import os
from pathlib import Path

from hermes_gateway.config.errors import ConfigError

#: This variable names a scratch folder. The workbench sets it, also for `hermes` commands that a hook runs.
SCRATCH = "HERMES_WORKBENCH_SCRATCH"

#: The folder that holds the gateway's own code.
PACKAGE = Path(__file__).parent.parent


class Home:
    """The paths within one home folder, by default ~/.hermes.

    With `scratch`, the database, log, lock and socket lie in that folder instead, so that a trial run
    can use the real settings and leave no trace.
    """

    def __init__(self, root: Path, scratch: Path | None = None) -> None:
        runtime = scratch or root
        self.root = root
        self.config = root / "config.yaml"
        self.env = root / ".env"
        self.database = runtime / "gateway.db"
        self.hooks = root / "hooks"
        self.plugins = root / "plugins"
        self.jobs = root / "cron" / "jobs.json"
        #: hermes-agent keeps its own in `checkpoints`, which stays as it is.
        self.checkpoints = runtime / "rollback"
        self.libraries = root / "libraries"
        self.log = runtime / "logs" / "gateway.log"
        self.lock = runtime / "hermes-gateway.lock"
        self.socket = runtime / "hermes-gateway.sock"
        #: It exists while a restore is moving files, and after one that was interrupted.
        self.restore_plan = root / ".restoring" / "plan.json"
        self.load_crashes = runtime / "hermes-gateway.loading"

    @classmethod
    def current(cls) -> "Home":
        """Return the home folder that the environment names."""
        root = Path(os.environ.get("HERMES_HOME") or "~/.hermes").expanduser().absolute()
        return cls(root, Path(scratch) if (scratch := os.environ.get(SCRATCH)) else None)

    def require_no_pending_restore(self) -> None:
        """Raise `ConfigError` if a restore is running or was interrupted."""
        if self.restore_plan.exists():
            raise ConfigError(
                f"A restore of {self.root} has not finished, so old and new files are mixed. "
                "Run the same `hermes restore` again."
            )

    @property
    def profile(self) -> str:
        """The name of this home's profile: `default` for ~/.hermes, and `custom` for a folder elsewhere."""
        default = Path.home() / ".hermes"
        if self.root == default:
            return "default"
        return self.root.name if self.root.parent == default / "profiles" else "custom"


def shipped_folder(folder: str) -> Path:
    """Return a data folder, which lies beside the package in a checkout and inside it in a wheel."""
    inside = PACKAGE / folder
    return inside if inside.is_dir() else PACKAGE.parent / folder
