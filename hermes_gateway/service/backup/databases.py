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

    def real_place(self, path: Path) -> Path:
        """Return the path that `path` will lead to once the restore is done."""
        if self._staged_home is None or not path.is_relative_to(self._home.root):
            return path.resolve()
        parts = path.relative_to(self._home.root).parts
        place = self._root.joinpath(*parts)
        for count in range(1, len(parts) + 1):
            if (link := self._staged_home.joinpath(*parts[:count])).is_symlink():
                place = self._root.joinpath(*parts[: count - 1], link.readlink(), *parts[count:])
                break
        place = Path(os.path.normpath(place))
        return place if self._is_replaced(place) else place.resolve()

    def stage(self, unpacked: Path, place: Path) -> None:
        if self._staged_home and self._is_replaced(place):
            staged = self._staged_home / place.relative_to(self._root)
            staged.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            unpacked.rename(staged)
        elif place.is_relative_to(self._root):
            aside = swap.replaced_folder(self._home) / place.relative_to(self._root)
            self.steps.append(Step(str(place), str(aside), str(unpacked), is_database=True))
        else:
            self._stage_outside(unpacked, place)

    def _is_replaced(self, place: Path) -> bool:
        return self._root in place.parents and not is_untouched(place.relative_to(self._root).parts[0])

    def _stage_outside(self, unpacked: Path, place: Path) -> None:
        name = unpacked.name
        if place.exists() and not snapshot.is_database(str(place)):
            raise BackupError(f"{name} belongs at {place}, which is not a database. Move that away first.")
        waiting = place.with_name(f".{place.name}-restoring")
        try:
            place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            waiting.touch(0o600)
        except OSError as error:
            self.notes.append(
                f"{place} cannot be written ({error.strerror}), so {name} is in the home folder."
            )
            if name == "memory.db":
                self.notes.append("To use it there, run `hermes config set memory.sqlite.path memory.db`.")
            self.stage(unpacked, self._root / name)
            return
        aside = swap.unused(place.parent / self._kept_name) / place.name
        self.steps.append(Step(str(place), str(aside), str(waiting), is_database=True))
        shutil.copyfile(unpacked, waiting)
        self.notes.append(f"{name} is restored to {place}.")


def refuse_if_open(database: Path) -> None:
    if snapshot.is_open_elsewhere(database):
        raise BackupError(f"Another program, such as `hermes chat`, has {database} open. Close it first.")
