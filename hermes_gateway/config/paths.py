"""Where things are: in the home folder, and in the package."""

import os
from pathlib import Path

from hermes_gateway.config.errors import ConfigError

#: Set by the workbench, for itself and for any `hermes` command that a hook runs.
SCRATCH = "HERMES_WORKBENCH_SCRATCH"

#: The folder that holds the gateway's own code.
PACKAGE = Path(__file__).parent.parent


class Home:
    def __init__(self, root: Path, scratch: Path | None = None) -> None:
        """With `scratch`, the files that a gateway keeps while it runs lie there instead."""
        run = scratch or root
        self.root = root
        self.config = root / "config.yaml"
        self.env = root / ".env"
        self.database = run / "gateway.db"
        self.hooks = root / "hooks"
        self.plugins = root / "plugins"
        self.jobs = root / "cron" / "jobs.json"
        self.libraries = root / "libraries"
        self.log = run / "logs" / "gateway.log"
        self.lock = run / "hermes-gateway.lock"
        self.socket = run / "hermes-gateway.sock"
        #: It exists while a restore is moving files, and after one that was interrupted.
        self.restore_plan = root / ".restoring" / "plan.json"
        self.strikes = run / "hermes-gateway.loading"

    @classmethod
    def current(cls) -> "Home":
        root = Path(os.environ.get("HERMES_HOME") or "~/.hermes").expanduser().absolute()
        return cls(root, Path(scratch) if (scratch := os.environ.get(SCRATCH)) else None)

    def require_no_pending_restore(self) -> None:
        if self.restore_plan.exists():
            raise ConfigError(
                f"A restore of {self.root} has not finished, so old and new files are mixed. "
                "Run the same `hermes restore` again."
            )

    @property
    def profile(self) -> str:
        """`default`, the name of a profile, or `custom`."""
        default = Path.home() / ".hermes"
        if self.root == default:
            return "default"
        return self.root.name if self.root.parent == default / "profiles" else "custom"


def shipped(folder: str) -> Path:
    """A folder that lies beside the package in a checkout and inside it in a wheel."""
    return inside if (inside := PACKAGE / folder).is_dir() else PACKAGE.parent / folder
