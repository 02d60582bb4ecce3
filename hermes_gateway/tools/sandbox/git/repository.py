"""Lists everything in one repository by which Git could run a program, or push somewhere.

Each such thing is a finding. Whether the person made it or a confined command did is not decided here.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from hermes_gateway.tools.policy.path_rule import resolve, within
from hermes_gateway.tools.sandbox.git import harmless
from hermes_gateway.tools.sandbox.git.config_file import Setting, read_settings
from hermes_gateway.tools.sandbox.git.disk import Reader, digest, lasting_identity

#: What is set aside gets this ending. No ref's name can hold a `~`, so Git never takes it for one.
DISARMED = ".disarmed~"
HOOK_NAME = re.compile(
    r"(pre|post)-(applypatch|commit|rebase|checkout|merge|merge-commit|push|receive|update|auto-gc|rewrite"
    r"|index-change)|(applypatch|commit|prepare-commit)-msg|update|proc-receive|reference-transaction"
    r"|push-to-checkout|sendemail-validate|fsmonitor-watchman|p4-[a-z-]+"
)
#: A `Repository` of this path has only what the global settings name.
NO_REPOSITORY = "/dev/null"
_MAX_CONFIG_FILES = 64
#: Git reaches its files by relative paths, so it can use a repository whose absolute ones are too long.
_MAX_FOLDER_BYTES = 3500
_URL = re.compile(r"remote\..+\.url")
_INCLUDE = re.compile(r"include\.path|includeif\..*\.path")
_NAMES_A_PROGRAM = re.compile(
    r"core\.(fsmonitor|pager|editor|sshcommand|askpass)|diff\.external|credential\.(.+\.)?helper"
    r"|(filter|diff|merge|gpg)\.(.+\.)?(clean|smudge|process|textconv|command|driver|program)"
)
_HARMLESS_STEP = re.compile(
    r"\s*(#|$|(p|pick|r|reword|e|edit|s|squash|f|fixup|d|drop|b|break|l|label|t|reset|m|merge|u|update-ref"
    r"|noop|revert)(\s|$))"
)
_BUILT_IN_STRATEGIES = ("", "ort", "recursive", "resolve", "octopus", "ours", "subtree")

Kind = Literal["hook", "setting", "destination", "step", "pointer", "link", "file", "closed"]


class Finding(NamedTuple):
    """One thing that makes Git act."""

    #: It stays the same while the thing does, even if its repository is moved.
    key: str
    kind: Kind
    path: str
    #: A setting's key, or a line of a rebase's list of steps. These are parts of the file at `path`.
    name: str = ""
    value: str = ""
    #: The key of the finding, such as a link or an include, without which Git would not look here.
    via: str = ""

    @property
    def may_be_unfinished(self) -> bool:
        """Whether a running Git may own it, as in `git rebase --exec` or in removing a submodule."""
        return self.kind == "step" or (self.kind, self.name) == ("setting", "core.worktree")


class Surroundings(NamedTuple):
    """What a repository is judged against."""

    #: The writable folders. What lies in them is swept, so one of them may point at another.
    folders: tuple[str, ...]
    user_home: str
    global_files: tuple[str, ...]
    #: A folder in which commands can write, and which is not swept.
    scratch: str = ""

    def holds(self, path: str) -> bool:
        return any(within(path, folder) for folder in self.folders)


def global_files(environment: Mapping[str, str], user_home: str) -> tuple[str, ...]:
    """Return the config files that hold for all of the person's repositories."""
    xdg = environment.get("XDG_CONFIG_HOME") or f"{user_home}/.config"
    chosen = filter(None, map(environment.get, ("GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL")))
    return ("/etc/gitconfig", f"{xdg}/git/config", f"{user_home}/.gitconfig", *chosen)


def enclosing(folder: str) -> list[tuple[str, bool]]:
    """Return the folders at and above one where Git may find a repository, and whether each is a worktree."""
    found = []
    while True:
        if os.path.lexists(f"{folder}/.git"):
            found.append((folder, True))
        if os.path.lexists(f"{folder}/HEAD") and not os.path.isdir(f"{folder}/HEAD"):
            found.append((folder, False))
        if folder == (folder := os.path.dirname(folder)):
            return found


class Repository:
    """The state of one worktree and its Git folder, or of a Git folder alone."""

    def __init__(self, folder: str, is_worktree: bool, around: Surroundings) -> None:
        self.folder, self.is_worktree, self._around = folder, is_worktree, around
        self.reader = Reader()
        self.findings: list[Finding] = []
        #: The global settings and then the repository's, with includes in their place.
        self.settings: list[Setting] = []
        #: Resolved paths that Git runs, or takes settings from at the person's wish. Some may not exist.
        self.code: list[str] = []
        #: Resolved paths that Git itself rewrites in daily work: config files and pointers.
        self.bookkeeping: list[str] = []
        #: Each hook's path as Git calls it.
        self.hooks: list[str] = []
        self.identity = ""
        self._visited: set[str] = set()

        self.git_dir = self.common_dir = folder
        if len(os.fsencode(folder)) > _MAX_FOLDER_BYTES:
            self._add("file", f"{folder}/{'.git' if is_worktree else 'HEAD'}", "", lasting_identity(folder))
        self.git_dir, via = self._find_git_dir() if is_worktree else (folder, "")
        self.common_dir, common_via = self._find_common_dir(via)
        self.exists = self.reader.is_folder(self.common_dir)
        self._paths: list[tuple[Setting, str]] = []
        self.identity = lasting_identity(self.common_dir) if self.exists else ""
        if self.exists or folder == NO_REPOSITORY:
            self._read(via, common_via)

    def _read(self, via: str, common_via: str) -> None:
        for path in self._around.global_files:
            self._read_config(path, "", self.code, is_global=True)
        self._read_config(f"{self.common_dir}/config", common_via, self.bookkeeping)
        self._read_config(f"{self.git_dir}/config.worktree", via, self.bookkeeping)
        self._find_hooks(f"{self.common_dir}/hooks", common_via)
        for setting, named_by in self._paths:
            self._follow_setting(setting, named_by)
        for name in ("remotes", "branches"):
            for entry in self.reader.names(f"{self.common_dir}/{name}"):
                self._add_file(f"{self.common_dir}/{name}/{entry}", common_via)
        self._read_unfinished_work(via)

    def values(self, key: str) -> list[str]:
        return [setting.value for setting in self.settings if setting.key == key]

    def points_back(self) -> bool:
        """Whether the Git folder names this worktree, as that of a linked worktree or a submodule does."""
        if self.git_dir == self.common_dir:
            named = [f"{value}/.git" for value in self.values("core.worktree")]
        elif os.path.dirname(self.git_dir) == f"{self.common_dir}/worktrees":
            named = [(self.reader.text(f"{self.git_dir}/gitdir") or "").rstrip("\n")]
        else:
            return False
        return any(_resolve_in(self.git_dir, each) == f"{self.folder}/.git" for each in named)

    def _add(self, kind: Kind, path: str, via: str, *what: str, name: str = "", value: str = "") -> str:
        # A file elsewhere, such as a global hook, is the same finding for a new repository as for an old one.
        is_own = any(within(path, each) for each in (self.folder, self.git_dir, self.common_dir))
        key = digest(self.identity if is_own else path, kind, os.path.basename(path), name, value, *what)
        self.findings.append(Finding(key, kind, path, name, value, via))
        return key

    def _add_file(self, path: str, via: str, kind: Kind = "file") -> None:
        if self._around.holds(path) and not path.endswith(DISARMED) and self.reader.status(path):
            self._add(kind, path, via, self.reader.fingerprint(path))

    def _follow(self, path: str, via: str) -> tuple[str, str]:
        """Resolve a path. Each link on the way is a finding, through which the rest is reached."""

        def read_link(step: str) -> str:
            nonlocal via
            target = os.readlink(step)
            self.reader.status(step)
            if self._around.holds(step):
                self.findings.append(link := link_finding(step, target, via))
                via = link.key
            return target

        real = resolve(path.partition("\0")[0], read_link)
        return real, via

    def _find_git_dir(self) -> tuple[str, str]:
        pointer, via = self._follow(f"{self.folder}/.git", "")
        if self.reader.is_folder(pointer):
            return pointer, via
        text = self.reader.text(pointer)
        if text is None:
            self._add_file(pointer, via, "pointer")
        if not text or not text.startswith("gitdir: "):
            return f"{pointer}/none", via
        self.bookkeeping.append(pointer)
        target, via = self._follow(os.path.join(self.folder, text[8:].rstrip("\r\n")), via)
        # The pointer of a writable folder itself can make its target writable too.
        if not self._around.holds(target) or self.folder in self._around.folders:
            via = self._add("pointer", pointer, via, lasting_identity(self.folder), target)
        return target, via

    def _find_common_dir(self, via: str) -> tuple[str, str]:
        self.reader.status(self.git_dir)
        pointer, via = self._follow(f"{self.git_dir}/commondir", via)
        if (text := self.reader.text(pointer)) == "":
            return self.git_dir, via
        self.bookkeeping.append(pointer)
        target, via = self._follow(os.path.join(self.git_dir, (text or "").rstrip("\r\n")), via)
        is_usual = os.path.dirname(self.git_dir) == f"{target}/worktrees" and self._around.holds(target)
        if not (is_usual and self.reader.status(f"{target}/HEAD")):
            via = self._add("pointer", pointer, via, lasting_identity(self.git_dir), target)
        return target, via

    def _read_config(self, named: str, via: str, guarded: list[str], is_global: bool = False) -> None:
        path, via = self._follow(named, via)
        if len(self._visited) >= _MAX_CONFIG_FILES or named in self._visited:
            return
        self._visited.add(named)
        guarded.append(path)
        if (text := self.reader.text(path)) is None:
            self._add_file(path, via)
            return
        settings = read_settings(text)
        remotes = {each.key[7:-4] for each in (*self.settings, *settings) if _URL.fullmatch(each.key)}
        for setting in settings:
            self.settings.append(setting)
            key, value, named_by = setting.key, setting.value, via
            if (not is_global or self._around.holds(path)) and (kind := self._judge(key, value, remotes)):
                named_by = self._add(kind, path, via, name=key, value=value)
            if _INCLUDE.fullmatch(key):
                included = self.expand(value, os.path.dirname(named))
                self._read_config(included, named_by, self.code, is_global)
            elif key in ("core.hookspath", "init.templatedir") or _NAMES_A_PROGRAM.fullmatch(key):
                self._paths.append((setting, named_by))

    def _judge(self, key: str, value: str, remotes: set[str]) -> Kind | None:
        if harmless.is_harmless(key, value) or (harmless.chooses_remote(key) and value in (".", *remotes)):
            return None
        if key == "core.worktree" and self._is_submodule_at(os.path.join(self.git_dir, value)):
            return None
        if not harmless.is_destination(key, value):
            return "setting"
        # A push to a folder runs the hooks there.
        local = resolve(self.expand(value.removeprefix("file://")))
        return "setting" if self._around.scratch and within(local, self._around.scratch) else "destination"

    def _is_submodule_at(self, named: str) -> bool:
        """Whether `core.worktree` is as Git sets it. Any other value makes a checkout write elsewhere."""
        folder = resolve(named)
        if "/modules/" not in self.git_dir or "/.git/" in f"{folder}/" or not self._around.holds(folder):
            return False
        back = (self.reader.text(f"{folder}/.git") or "").removeprefix("gitdir: ").rstrip("\r\n")
        return not self.reader.names(folder) or _resolve_in(folder, back) == self.git_dir

    def expand(self, path: str, base: str = "") -> str:
        """Return the absolute form of a path in a setting."""
        if path.partition("/")[0] == "~":
            path = self._around.user_home + path[1:]
        return os.path.join(base or self.folder, os.path.expanduser(path)).rstrip("/")

    def _follow_setting(self, setting: Setting, via: str) -> None:
        if setting.key == "core.hookspath":
            folder = self.expand(setting.value)
            self._find_hooks(folder, via)
            # Husky's hooks in `.husky/_` only call those of the same name in `.husky`.
            if folder.endswith("/_"):
                self._find_hooks(folder[:-2], via)
        elif setting.key != "init.templatedir":
            for word in [each for each in re.split(r"[\s'\"!]", setting.value) if "/" in each][:2]:
                path, reached_by = self._follow(self.expand(word), via)
                if not self.reader.is_folder(path):
                    self.code.append(path)
                    self._add_file(path, reached_by)

    def _find_hooks(self, named: str, via: str) -> None:
        folder, via = self._follow(named, via)
        names = self.reader.names(folder)
        hooks = [name for name in names if HOOK_NAME.fullmatch(name.lower())]
        self.hooks += [f"{named}/{name}" for name in hooks]
        # With `core.hooksPath = .`, the project's other files are no hooks.
        is_dedicated = not within(self.folder, folder)
        if is_dedicated:
            self.code.append(folder)
        # A hook often runs its neighbours, such as `pre-commit.legacy` or all of `pre-commit.d`.
        for name in names if hooks and is_dedicated else hooks:
            self._add_hook(f"{folder}/{name}", via, depth=0)

    def _add_hook(self, named: str, via: str, depth: int) -> None:
        if named.endswith((".sample", DISARMED)):
            return
        path, via = self._follow(named, via)
        if not self.reader.is_folder(path):
            self.code.append(path)
            if not self._is_from_template(path):
                self._add_file(path, via, "hook")
        elif depth < 2 and path == named:
            for name in self.reader.names(path):
                self._add_hook(f"{path}/{name}", via, depth + 1)

    def _is_from_template(self, path: str) -> bool:
        """Whether a hook is a copy of the one that the person has `git init` put into every repository."""
        for setting, via in self._paths:
            if setting.key == "init.templatedir" and not via:
                folder = self.expand(setting.value, "/")
                model = resolve(f"{folder}/hooks/{os.path.basename(path)}")
                if not self._around.holds(model) and (text := self.reader.text(model)):
                    return text == self.reader.text(path)
        return False

    def _read_unfinished_work(self, via: str) -> None:
        """Find what `git rebase --continue` or `git cherry-pick --continue` would run."""
        for name in ("rebase-merge/git-rebase-todo", "rebase-merge/strategy", "sequencer/opts"):
            path = f"{self.git_dir}/{name}"
            if not self.reader.is_folder(os.path.dirname(path)):
                continue
            if (text := self.reader.text(path)) is None:
                self._add_file(path, via)
            elif name.endswith("todo"):
                for line in text.split("\n"):
                    if not _HARMLESS_STEP.match(line):
                        self._add("step", path, via, name=line)
            elif not set(_strategies(name, text)) <= set(_BUILT_IN_STRATEGIES):
                self._add_file(path, via)


def link_finding(path: str, target: str, via: str = "") -> Finding:
    return Finding(digest("link", lasting_identity(path), target), "link", path, via=via)


def _resolve_in(folder: str, named: str) -> str:
    return resolve(os.path.join(folder, named.partition("\0")[0]))


def _strategies(name: str, text: str) -> Sequence[str]:
    """Return the merge strategies that a file names. Git runs `git-merge-NAME` for one that it lacks."""
    if name.endswith("strategy"):
        return [text.strip()]
    return [each.value for each in read_settings(text) if each.key.endswith((".strategy", ")"))]
