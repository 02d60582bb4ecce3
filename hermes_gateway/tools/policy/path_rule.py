"""The one rule, for all tools, on which paths may be read and written unasked.

Paths are judged with every link resolved, and without regard to letter case where that is stricter,
since some file systems ignore it. The search process imports this too, so it needs only the stdlib.
"""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator

import hermes_gateway
from hermes_gateway.tools.policy import credentials
from hermes_gateway.tools.policy.credentials import names_a_credential as names_a_credential

OUTSIDE = "is outside the workspace"
BELONGS_TO_GIT = "belongs to git, which runs what its settings name"
PRIVATE = "may hold credentials or private data"
_HARD_LINK = "is a hard link to another file"
#: The folder of the home that holds each conversation's own /tmp and cache.
SCRATCH_FOLDER = "cache/sandbox"

#: Names at the top of a home folder: keys, and other people's conversations.
_PRIVATE_IN_HOME = re.compile(
    r"/(profiles/[^/]+/)?(config\.ya?ml|[^/]*(\.db|\.sqlite|token|secret|credential|oauth)"
    r"|(platforms|pairing|sessions|memories|backups|\.restoring|rollback|checkpoints|git-guard"
    r"|cache/(replies|uploads|sandbox))(/|$))"
)
_PROCESS = re.compile(r"/proc/(\d+|self|thread-self)")
_SYSTEM = re.compile(rf"{_PROCESS.pattern}(/|$)|/proc/k(core|msg)|/dev/")
_HARMLESS_SYSTEM = re.compile(
    rf"{_PROCESS.pattern}/(status|statm?|cmdline|comm|limits|io|cgroup|mount(s|info)|net/\w+)"
    r"|/dev/(null|zero|u?random)"
)
#: What the system or another user runs or obeys, and the folders that all users share.
_SYSTEM_PLACES = re.compile(
    r"(/private)?/(etc|usr|s?bin|lib(x?32|64)?|boot|efi|dev|proc|sys|run(?!/media/.)|snap|nix|system|library"
    r"|applications|opt/(homebrew|local)|var(?!/(www|tmp|home|mnt|folders)/.|/www$))(/|$)"
    r"|((/var)?/home/[^/]+|/users/[^/]+|/root)(/\.|/bin(/|$)|$)"
    r"|(/private)?/(tmp|opt|srv|mnt|media|home|users|volumes)?$"
)
#: Folders of the home whose content is run or obeyed.
_EXTENSIONS = ("hooks", "plugins", "scripts", "skills")
#: Folders of `~` that dotfile managers fill with links.
_LINKED_DOTFILES = (".config", ".local", ".ssh", "bin")


def resolve(path: str, read_link: Callable[[str], str] = os.readlink) -> str:
    """Like `realpath`, but it stops at /proc/PID, whose links lead elsewhere for each process."""
    done, pending, hops = "", path.split("/")[::-1], 0
    while pending:
        part = pending.pop()
        if part == "..":
            done = done.rpartition("/")[0]
        elif part not in ("", "."):
            step = f"{done}/{part}"
            if done == "/proc" and _PROCESS.fullmatch(step):
                return "/".join((step, *pending[::-1]))
            try:
                target = read_link(step) if hops < 256 else ""  # The system gives up long before.
            except OSError:
                target = ""
            if target:
                hops += 1
                pending += target.split("/")[::-1]
                done = "" if target.startswith("/") else done
            else:
                done = step
    return done or "/"


def links_on_the_way(path: str) -> list[str]:
    """Return where each link lies that is followed to reach an absolute path."""
    links = []

    def read_link(step: str) -> str:
        target = os.readlink(step)
        links.append(step)
        return target

    resolve(path, read_link)
    return links


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def identity(path: str) -> tuple[int, int] | None:
    """Return a file's device and inode, which its hard links share, or None if it cannot be read."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def entries(folder: str) -> list[os.DirEntry[str]]:
    """List a folder. One that cannot be listed counts as empty."""
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _link_targets(folder: str, depth: int) -> Iterator[str]:
    for entry in entries(folder):
        if entry.is_symlink():
            yield resolve(entry.path)
        if depth and os.path.isdir(entry.path):
            yield from _link_targets(entry.path, depth - 1)


def _has_other_names(path: str) -> bool:
    try:
        return os.stat(path).st_nlink > 1 and os.path.isfile(path)
    except OSError:
        return False


class PathRule:
    """Judges paths for one home folder and workspace. Every path given to it must be resolved."""

    def __init__(self, home: str, workspace: str, user_home: str, configured: Iterable[str] = ()) -> None:
        """`configured` are the resolved paths of the databases and key files that the settings name."""
        self.home, self.workspace, self.user_home = resolve(home), resolve(workspace), resolve(user_home)
        self.configured = tuple(configured)
        self._as_given = (home, workspace, user_home)
        #: This home folder, and the default one if that is another.
        self.homes = {self.home, resolve(f"{user_home}/.hermes")}
        self._homes = {each.lower() for each in self.homes}
        self._sensitive: dict[tuple[str, ...], list[str]] = {}
        self._links: dict[str, list[str]] = {}
        known = [*(f"{self.user_home}/{name}" for name in credentials.IN_USER_HOME), *credentials.IN_SYSTEM]
        tops = (*entries(self.home), *entries(self.user_home))
        #: The credentials in known places that exist.
        self._secrets = [entry.path for entry in tops if self._has_secret_name(entry.path.lower())]
        self._secrets += (path for path in (*known, *self.configured) if os.access(path, os.F_OK))
        # A credential may be a link to a file with an innocent name.
        places = {*known, *self.configured, *map(resolve, self._secrets)}
        self._secret_places = tuple(f"{path.lower().rstrip('/')}/" for path in places)

    @functools.cached_property
    def cleaned_settings(self) -> dict[str, bytes]:
        """For each settings file that holds a password, by its resolved path, the content without that."""
        paths = (path.replace("~", self.user_home, 1) for path in credentials.SETTINGS_FILES)
        found = ((path, credentials.without_passwords(path)) for path in paths)
        return {resolve(path): content for path, content in found if content is not None}

    @functools.cached_property
    def _secret_files(self) -> list[str]:
        """The credentials in known places, and the files directly in folders such as ~/.ssh."""
        folders = (path for path in self._secrets if os.path.dirname(path) != self.home)
        inside = (entry for folder in folders for entry in entries(folder))
        return [*self._secrets, *(entry.path for entry in inside if entry.is_file(follow_symlinks=False))]

    def secret_identities(self) -> dict[tuple[int, int], str]:
        """Return the paths of the known credentials by identity, which tells what an open file is.

        Its count of links cannot tell, since a second name may be gone again by the time that is read.
        """
        return {found: path for path in self._secret_files if (found := identity(path))}

    def hard_linked_secrets(self) -> set[tuple[int, int] | None]:
        """Return the identities of the credentials that can be reached under a second name."""
        return {identity(path) for path in self._secret_files if _has_other_names(path)}

    def reading(self, path: str, linked: set[tuple[int, int] | None] | None = None) -> str:
        """Return why reading the path needs approval, or an empty string.

        A caller that walks a folder passes `hard_linked_secrets()` as `linked`. There are seldom any, and
        then no file needs a `stat`.
        """
        if linked is None and _has_other_names(path):
            linked = self.hard_linked_secrets()
        folded = path.lower()
        if _SYSTEM.match(folded) and not _HARMLESS_SYSTEM.fullmatch(folded):
            return "is a device or the inside of a process"
        if (
            self._has_secret_name(folded)
            or f"{folded}/".startswith(self._secret_places)
            or path in self.cleaned_settings
            or (linked and identity(path) in linked)
        ):
            return PRIVATE
        return ""

    @functools.cached_property
    def private_paths(self) -> list[str]:
        """The existing credentials and private parts of the home that lie in known places, resolved.

        Those in other folders, such as a project's `.env`, are found by asking `reading` about each entry.
        `cleaned_settings` are left out, since programs need the rest of those files.
        """
        folders = [self.user_home, f"{self.user_home}/.local/share"]
        folders += [entry.path for entry in entries(self.user_home) if entry.name.startswith(".")]
        for root in self.homes:
            for home in (root, *(entry.path for entry in entries(f"{root}/profiles"))):
                folders += [home, f"{home}/cache"]
        found = {
            resolve(entry.path)
            for folder in set(folders)
            if not self._has_secret_name(folder.lower())
            for entry in entries(folder)
            if self._has_secret_name(entry.path.lower())
        }
        return sorted(filter(os.path.exists, {*found, *map(resolve, self._secrets)}))

    def writing(self, path: str, runnable: tuple[str, ...]) -> str:
        """Return why writing the path needs approval, or an empty string.

        `runnable` are further files and folders whose content gets run.
        """
        folded, workspace = path.lower(), self.workspace.lower()
        # Git takes any folder with a HEAD for a repository, and runs what its config names.
        if "/.git/" in f"{folded}/" or folded.endswith("/head"):
            return BELONGS_TO_GIT
        if within(path, self.workspace) and "/-" in path[len(self.workspace) :]:
            return "has a name that a command would take for an option"
        for root in (*self._homes, *self._dot_folder(folded)):
            holds_workspace = workspace != root and within(workspace, root)
            if within(folded, root) and not (holds_workspace and within(folded, workspace)):
                return "is in the gateway's home folder" if root in self._homes else "is a dotfile in ~"
        if any(within(folded, each.lower()) for each in self.protected_paths(runnable)):
            return "is run or obeyed by the gateway, a hook or the shell"
        if any(within(path, each) for each in self.configured):
            return "is a database or a key of the gateway's"
        if _has_other_names(path):
            return _HARD_LINK
        return "" if within(path, self.workspace) else OUTSIDE

    def is_system_place(self, path: str) -> bool:
        """Whether a path belongs to the system or to another user's login, or is shared like /tmp itself."""
        # A service's user lives in a place such as /var/lib/hermes.
        if self.user_home.count("/") > 2 and within(path, self.user_home):
            return False
        return bool(_SYSTEM_PLACES.match(path.lower()))

    def can_be_writable(self, folder: str, runnable: tuple[str, ...]) -> bool:
        """Whether commands may be given this whole folder, with the protected paths in it read-only."""
        if any(within(each, folder.lower()) for each in (*self._homes, self.user_home.lower())):
            return False
        # The operator may put the workspace in a place such as /usr/src/app.
        is_chosen = within(folder, self.workspace) and self.workspace.count("/") > 1
        if (self.is_system_place(folder) and not is_chosen) or self.reading(folder):
            return False
        if self.writing(f"{folder}/file", runnable) not in ("", OUTSIDE):
            return False
        # No mount can keep a link from being replaced, and that would move what it leads to.
        return not any(
            within(link, folder) and self.writing(link, runnable) in ("", OUTSIDE, _HARD_LINK)
            for path in (*self._as_given, *runnable)
            for link in self._links_to(path)
        )

    def _links_to(self, path: str) -> list[str]:
        if path not in self._links:
            self._links[path] = links_on_the_way(path)
        return self._links[path]

    def holds_sensitive_path(self, path: str, runnable: tuple[str, ...]) -> bool:
        """Whether a folder contains something that the gateway, a hook or the shell runs."""
        return any(within(each.lower(), path.lower()) for each in self.protected_paths(runnable))

    def _has_secret_name(self, folded: str) -> bool:
        for home in self._homes:
            if folded.startswith(home) and _PRIVATE_IN_HOME.match(folded, len(home)):
                return True
        return names_a_credential(folded)

    def _dot_folder(self, folded: str) -> list[str]:
        prefix = self.user_home.lower().rstrip("/") + "/."
        return [prefix + folded[len(prefix) :].partition("/")[0]] if folded.startswith(prefix) else []

    def protected_paths(self, runnable: tuple[str, ...]) -> list[str]:
        """Return what the gateway, a hook or the shell runs or obeys, resolved. Some may not exist."""
        if runnable not in self._sensitive:
            self._sensitive[runnable] = list(self._find_sensitive_paths(runnable))
        return self._sensitive[runnable]

    def _find_sensitive_paths(self, runnable: Iterable[str]) -> Iterator[str]:
        # `config.paths.PACKAGE` would load pathlib, which makes each search a fifth slower to start.
        package = os.path.dirname(hermes_gateway.__file__)
        yield from map(resolve, (*runnable, package, f"{sys.prefix}/lib", f"{sys.prefix}/bin"))
        for name in _EXTENSIONS:
            yield resolve(f"{self.home}/{name}")
            yield from _link_targets(f"{self.home}/{name}", depth=1)
        dotfiles = (entry for entry in entries(self.user_home) if entry.name.startswith("."))
        paths = [entry.path for entry in (*entries(self.home), *dotfiles) if entry.is_symlink()]
        for name in _LINKED_DOTFILES:
            paths += _link_targets(f"{self.user_home}/{name}", depth=1)
        # A login shell has ~/bin on its PATH even if a service has not. Hooks add to `sys.path`.
        paths += [f"{self.user_home}/bin", f"{package}/../hooks_builtin"]
        paths += [os.path.abspath(str(entry)) for entry in sys.path]
        yield from (path for path in map(resolve, paths) if not within(self.workspace, path))
