"""Where the two databases of a backup go. Settings and links can put either outside the home folder."""

import os
import shutil
from pathlib import Path

from hermes_gateway.config.paths import Home
from hermes_gateway.service.backup import swap
from hermes_gateway.service.backup.archive import BackupError
from hermes_gateway.service.backup.contents import is_untouched
from hermes_gateway.service.backup.swap import Step
from hermes_gateway.store.sqlite import snapshot


class DatabasePlacer:
    """Moves unpacked databases to where one rename puts each in place."""

    def __init__(self, home: Home, staged_home: Path | None, kept_name: str) -> None:
        """`staged_home` holds the files that will replace the home folder's, or is None if those stay."""
        self._home = home
        self._root = home.root.resolve()
        self._staged_home = staged_home
        self._kept_name = kept_name
        #: The steps for the databases that do not move along with the staged home folder.
        self.steps: list[Step] = []
        self.notes: list[str] = []

    def real_path(self, path: Path) -> Path:
        """Return the path that `path` will lead to once the restore is done."""
        if self._staged_home is None or not path.is_relative_to(self._home.root):
            return path.resolve()
        parts = path.relative_to(self._home.root).parts
        target = self._root.joinpath(*parts)
        for count in range(1, len(parts) + 1):
            if (link := self._staged_home.joinpath(*parts[:count])).is_symlink():
                target = self._root.joinpath(*parts[: count - 1], link.readlink(), *parts[count:])
                break
        target = Path(os.path.normpath(target))
        return target if self._is_replaced(target) else target.resolve()

    def stage(self, unpacked: Path, target: Path) -> None:
        if self._staged_home and self._is_replaced(target):
            staged = self._staged_home / target.relative_to(self._root)
            staged.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            unpacked.rename(staged)
        elif target.is_relative_to(self._root):
            aside = swap.replaced_folder(self._home) / target.relative_to(self._root)
            self.steps.append(Step(str(target), str(aside), str(unpacked), is_database=True))
        else:
            self._stage_outside(unpacked, target)

    def _is_replaced(self, target: Path) -> bool:
        return self._root in target.parents and not is_untouched(target.relative_to(self._root).parts[0])

    def _stage_outside(self, unpacked: Path, target: Path) -> None:
        name = unpacked.name
        if target.exists() and not snapshot.is_database(str(target)):
            raise BackupError(f"{name} belongs at {target}, which is not a database. Move that away first.")
        waiting = target.with_name(f".{target.name}-restoring")
        try:
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            waiting.touch(0o600)
        except OSError as error:
            self.notes.append(
                f"{target} cannot be written ({error.strerror}), so {name} is in the home folder."
            )
            if name == "memory.db":
                self.notes.append("To use it there, run `hermes config set memory.sqlite.path memory.db`.")
            self.stage(unpacked, self._root / name)
            return
        aside = swap.unused(target.parent / self._kept_name) / target.name
        self.steps.append(Step(str(target), str(aside), str(waiting), is_database=True))
        shutil.copyfile(unpacked, waiting)
        self.notes.append(f"{name} is restored to {target}.")


def refuse_if_open(database: Path) -> None:
    if snapshot.is_open_elsewhere(database):
        raise BackupError(f"Another program, such as `hermes chat`, has {database} open. Close it first.")
