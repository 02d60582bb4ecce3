"""Which Git settings can neither run a program nor send anything anywhere. All others count as risky."""

import re

_HARMLESS = re.compile(
    r"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks
        |autocrlf|safecrlf|eol|whitespace|quotepath|abbrev|commentchar|compression|longpaths|preloadindex
        |untrackedcache|trustctime|checkstat|commitgraph|multipackindex|sparsecheckout(cone)?|fscache)
    | extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees)
    | (user|author|committer)\.(name|email|useconfigonly)
    | (advice|color|column|feature|gitflow\.(branch|prefix)|index|i18n|pack|rerere|status)\..+
    | branch\.(autosetupmerge|autosetuprebase|sort)
    | branch\..+\.(merge|rebase|description|vscode-merge-base|gh-merge-base|github-pr-[a-z-]+)
    | remote\..+\.(fetch|tagopt|prune|prunetags|gh-resolved)
    | submodule\.(.+\.)?(active|branch|ignore|shallow)
    | lfs\.(repositoryformatversion|.+\.(access|locksverify))
    | init\.defaultbranch | pull\.(rebase|ff) | push\.(default|autosetupremote|followtags)
    | fetch\.(prune|prunetags) | merge\.(ff|conflictstyle|renames|renamelimit|log)
    | rebase\.(autostash|autosquash|updaterefs) | commit\.(verbose|cleanup) | tag\.sort
    | diff\.(algorithm|renames|renamelimit|colormoved|noprefix|mnemonicprefix|context)
    | log\.(date|decorate|follow) | gc\.(auto|autodetach) | maintenance\.auto | apply\.whitespace
    | http\.(postbuffer|version) | receive\.(denynonfastforwards|denydeletes) | safe\.directory
    | gui\.(wmstate|geometry|encoding)""",
    re.VERBOSE,
)
_HARMLESS_WHEN_OFF = re.compile(r"(commit|tag)\.gpgsign|core\.fsmonitor|log\.showsignature")
_SUBMODULE = re.compile(r"submodule\..+\.(url|update)")
_REMOTE_URL = re.compile(r"remote\..+\.(url|pushurl)")
_REMOTE_CHOICE = re.compile(r"branch\..+\.(remote|pushremote)|remote\.pushdefault")
_REMOTE_MODE = re.compile(r"remote\..+\.(push|mirror)")
#: Any other scheme, and `NAME::`, makes Git run a helper program.
_PLAIN_URL = re.compile(r"(?!-)((https?|ssh|git|file)://(?!-)|(?![^/]*(::|://)))[^\x00-\x1f]*")
#: Git uses these only to edit, sign, fetch or push, or when they are called by name.
_UNUSED_IN_READING = re.compile(
    r"(alias|branch|commit|credential|difftool|http|lfs|mergetool|pull|push|receive|sendemail|submodule|tag"
    r"|url|user)\..+|core\.(editor|sshcommand|excludesfile|sharedrepository)"
    r"|remote\.(?!.+\.(promisor|partialclonefilter)$).+"
)


def is_harmless(key: str, value: str) -> bool:
    """Whether a confined command may leave this setting in any repository."""
    if _SUBMODULE.fullmatch(key):
        return bool(_PLAIN_URL.fullmatch(value)) and not value.startswith("!")
    if _HARMLESS_WHEN_OFF.fullmatch(key):
        return value.lower() in ("false", "no", "off", "0")
    return bool(_HARMLESS.fullmatch(key))


def is_destination(key: str, value: str) -> bool:
    """Whether all that a setting does is to say where, or what, Git pushes and fetches."""
    names_a_place = names_url(key) or chooses_remote(key)
    return bool(_PLAIN_URL.fullmatch(value) if names_a_place else _REMOTE_MODE.fullmatch(key))


def names_url(key: str) -> bool:
    return bool(_REMOTE_URL.fullmatch(key))


def chooses_remote(key: str) -> bool:
    """Whether the value is a remote's name. Git takes it for a URL if there is no such remote."""
    return bool(_REMOTE_CHOICE.fullmatch(key))


def affects_reading(key: str, value: str) -> bool:
    """Whether a setting may make a command such as `git status` or `git log` run a program."""
    return not (is_harmless(key, value) or _UNUSED_IN_READING.fullmatch(key))
