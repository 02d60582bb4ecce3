"""The commands that are known to change nothing.

A program that has any option which writes, runs something or reads a further file lists the options
that are allowed, so one that is unknown, abbreviated or new leads to a question.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

#: What a command does with the files that it names. `tree` reads everything below a folder.
Access = Literal["none", "read", "tree", "write"]


@dataclass(frozen=True, slots=True)
class Form:
    """The arguments with which a command is known to be harmless."""

    #: Short options as for getopt (`-nk:`), then long ones, with `=` if the value may be a word apart.
    #: None allows any.
    options: str | None = None
    access: Access = "none"
    #: A pattern for the operands, each led by a space. Where `options` is None, for all arguments.
    shape: str | None = None
    #: Judges the first operand, which is then not a file.
    script: Callable[[str], object] | None = None


_SED_PATTERN = r"/(?:[^/\\[\n]|\\.|\[\^?[^/\\[\]\n^]+\])*/"
_SED_ADDRESS = rf"(?:\d+|\$|{_SED_PATTERN})"
_SED_COMMAND = (
    rf" *(?:{_SED_ADDRESS}(?:,{_SED_ADDRESS})?!?)?(?:[pdq=]|s{_SED_PATTERN}(?:[^/\\\n]|\\.)*/[gpI\d]*)"
)


def any_pattern(pattern: str) -> bool:
    return True


def _plain_sed(script: str) -> object:
    return re.fullmatch(rf"{_SED_COMMAND}(?:;{_SED_COMMAND})*;?", script)


def _plain_awk(program: str) -> bool:
    # After a print, > and | may send its output somewhere. Before the first, they only compare.
    reaches_out = re.search(r"system|getline|extension|ARG[CV]|SYMTAB|@|\\\n", program)
    return not reaches_out and not re.search(r"[>|]", program.partition("print")[2])


def _plain_jq(program: str) -> bool:
    return not re.search(r"import|include|module", program)


def _plain_format(text: str) -> bool:
    # Bash's %n assigns to a variable.
    return "%" not in re.sub(r"%[-+ #\d.]*[%bcdefgiosuxq]", "", text)


_GREP = (
    "-EFGPHILRZabce:hilm:noqrsvwxzA:B:C: --color --count --exclude= --exclude-dir= --extended-regexp "
    "--files-with-matches --fixed-strings --ignore-case --include= --invert-match --line-buffered "
    "--line-number --max-count= --only-matching --quiet --recursive --word-regexp"
)
_FIND = (
    r"( [^-\s]\S*| -(\d\w*|[LHPao]|and|or|not|i?(name|path|regex|lname|wholename)|x?type|size|empty|perm|user"
    r"|group|[acm](time|min)|newer(mt)?|(max|min)?depth|xdev|mount|prune|quit|print[0f]?|ls|readable"
    r"|writable|executable|links))*"
)
# A bare `e`, and on some systems -E or -e beside BSD letters, prints environments.
_PS_COLUMN = r"[-+]?(p?pid|user|%?cpu|%?mem|pcpu|pmem|rss|vsz|stat|l?start|e?times?|comm|cmd|command|args)=?"
_PS_COLUMNS = rf"{_PS_COLUMN}(,{_PS_COLUMN})*"
_PS = rf"( -?[auxwf]+| -e[fFlHw]*| -A)?(( -[eA]?o | --sort[= ]){_PS_COLUMNS}| -f?p [\d,]+| --no-headers)*"
_GIT_HISTORY = (
    "-n:pswzMUiS:G: --abbrev-commit --after= --all --author= --before= --cached --check --color --date "
    "--decorate --diff-filter --first-parent --follow --format --graph --grep= --max-count= --merges "
    "--name-only --name-status --no-color --no-ext-diff --no-merges --no-patch --numstat --oneline --patch "
    "--pretty --quiet --reverse --shortstat --since= --staged --stat --summary --unified --until= --word-diff"
)
_SYSTEMCTL = "-aln:qt: --all --failed --full --lines= --no-legend --no-pager --plain --state= --type= --user"
_JOURNALCTL = (
    "-S:U:abefg:klmno:p:qrt:u:x --boot --disk-usage --follow --grep= --lines --list-boots --no-hostname "
    "--no-pager --output= --priority= --quiet --reverse --since= --system --unit= --until= --user "
    "--user-unit= --utc"
)
_HERMES = "-fn: --all --json --level= --lines="

_TABLE: dict[str, Form] = {
    "arch, basename, cal, dirname, echo, false, free, locale, ls, nproc, printenv, pwd, "
    "readlink, realpath, seq, sleep, stat, sw_vers, tr, true, tty, type, uname, uptime, vmstat, "
    "whereis, which, whoami": Form(),
    "cat, cksum, cmp, column, comm, cut, expand, fold, head, md5sum, nl, od, paste, rev, sha1sum, "
    "sha256sum, sha512sum, shasum, tac, tail": Form(access="read"),
    "awk": Form("-F:", "read", script=_plain_awk),
    "base64": Form("-dw: --decode", "read"),
    "command": Form(shape=r" -[vV]( \S+)+"),
    "date": Form("-Rd:u --date= --iso-8601 --rfc-3339 --utc", shape=r"( \+\S*)?"),
    "diff": Form("-BNU:abciqrsuwy --brief --color --recursive --unified", "tree"),
    "du": Form("-acd:hkmsx --apparent-size --exclude= --human-readable --max-depth= --summarize --total"),
    "env": Form(shape=""),
    "exit": Form(shape=r"( \d+)?"),
    "file": Form("-Lbi --brief --mime --mime-type", "read"),
    "find": Form(shape=_FIND),
    "grep, egrep, fgrep": Form(_GREP, "tree", script=any_pattern),
    "jq": Form("-CMRSacejnrs --compact-output --raw-output --slurp", "read", script=_plain_jq),
    "lscpu, lsb_release": Form("-Jabdfo:pr", shape=""),
    "node, python, python3, git, hermes": Form(shape=" --version"),
    "printf": Form("-", script=_plain_format),
    "rg": Form(
        "-A:B:C:FHINScg:e:ilm:noqst:vwx --color= --count --files --glob= --hidden --ignore-case "
        "--line-number --no-heading --type=",
        "tree",
        script=any_pattern,
    ),
    "sed": Form("-Enrsuz --quiet", "read", script=_plain_sed),
    "sort": Form("-MVbcdfghk:nrst:uz --human-numeric-sort --key= --numeric-sort --reverse --unique", "read"),
    "tee": Form("-ai --append", "write"),
    # Not -v: it evaluates array subscripts, and the commands inside them.
    "test": Form(shape=r"( [^-\s]\S*| | -([defhnrswxzLao]|eq|ne|[lg][te]|nt|ot))*"),
    "tree": Form(shape=r"( -[adfhps]+| -L \d+| -I [^-\s]\S*| --du| [^-\s]\S*)*"),
    # A second operand is a file to write.
    "uniq": Form("-cdiu --count", "read", shape=r"( \S+)?"),
    "wc": Form("-Lclmw --bytes --lines --words", "read"),
    "zcat": Form("-f", "read"),
    "git status": Form("-bsuz --branch --ignored --long --porcelain --short --untracked-files"),
    "git log, git show, git diff": Form(_GIT_HISTORY, "read"),
    "git blame": Form("-L:elsw", "read"),
    "git branch": Form("-arv --all --list --merged --no-merged --remotes --show-current --sort=", shape=""),
    "git describe": Form("- --abbrev --always --long --tags"),
    "git ls-files": Form("-cdmosz --cached --exclude-standard --modified --others"),
    "git remote, git reflog, git stash list, git tag": Form("-lv --list --sort=", shape=""),
    "git rev-list": Form("-n: --all --count --left-right --max-count="),
    "git rev-parse": Form("- --abbrev-ref --git-dir --is-inside-work-tree --short --show-toplevel --verify"),
    "git shortlog": Form("-ens --all --since="),
}
#: These look at what the sandbox hides: processes, sockets, devices, mounts and the gateway's own data.
_HOST_TABLE: dict[str, Form] = {
    "df, groups, id": Form(),
    "lsblk": Form("-Jabdfo:pr", shape=""),
    "mount, nvidia-smi, sensors, w, who": Form(shape=""),
    "dmesg": Form("-HTkl:tx --ctime --human --level=", shape=""),
    "hostname": Form("-Ifis", shape=""),
    "ip": Form(shape=r"( -(4|6|br|brief|s|j))* (a|addr|address|link|r|route|neigh)( show( dev)?( \w+)?)?"),
    "journalctl": Form(_JOURNALCTL),
    "last": Form("-Fan:wx"),
    "netstat, ss": Form("-46aeilnoprstuwx", shape=""),
    "pgrep, pidof": Form("-acfilnou:x"),
    "ps": Form(shape=_PS),
    "top": Form(shape=r"( -b| -b?n ?\d+)+"),
    "docker ps, docker images, docker stats, docker logs, docker version, podman ps, podman images": Form(
        "-an:qst --all --filter= --format= --no-stream --no-trunc --since= --tail= --timestamps --until="
    ),
    "hermes config path, hermes cron list, hermes cron status, hermes gateway status, hermes hooks events, "
    "hermes hooks list, hermes logs, hermes mcp list, hermes plugins info, hermes plugins list, "
    "hermes status": Form(_HERMES, shape=r"( \w[\w-]*)?"),
    "systemctl": Form(
        _SYSTEMCTL, shape=r"( (status|is-(active|enabled|failed)|list-(units|timers|unit-files))( \S+)*)?"
    ),
}


def _by_name(table: dict[str, Form]) -> dict[tuple[str, ...], Form]:
    return {tuple(name.split()): form for names, form in table.items() for name in names.split(", ")}


#: The forms, by the words that a command starts with.
FORMS = _by_name(_TABLE | _HOST_TABLE)
HOST_FORMS = frozenset(_by_name(_HOST_TABLE))
