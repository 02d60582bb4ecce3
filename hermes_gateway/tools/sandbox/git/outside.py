"""What a `git` command would do outside the sandbox: which hooks it runs, and where it connects.

Each function takes the resolved folder in which Git starts, and the arguments from the subcommand on.
"""

import os
import re
from collections.abc import Sequence

from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, PolicyContext
from hermes_gateway.tools.policy.path_rule import resolve, within
from hermes_gateway.tools.policy.repositories import repositories_at, surroundings
from hermes_gateway.tools.sandbox.git.harmless import names_url
from hermes_gateway.tools.sandbox.git.records import sandbox_repositories
from hermes_gateway.tools.sandbox.git.repository import Repository

_CONNECTS = ("push", "pull", "fetch")
#: Options that name no place and take no separate value, so the first other word is the remote.
_PLAIN_OPTION = re.compile(
    r"-[ufqvnptdr46]+|--(no-)?(set-upstream|force|force-if-includes|tags|follow-tags|all|delete|dry-run|quiet"
    r"|verbose|prune|prune-tags|atomic|verify|progress|porcelain|rebase|ff|ff-only|autostash|edit|stat|commit"
    r"|unshallow|force-with-lease)|--no-recurse-submodules|--(force-with-lease|rebase|depth|push-option)=.*"
)
_TRANSACTION = "reference-transaction"
_HOOKS_OF = {
    "push": ("pre-push", _TRANSACTION),
    "fetch": ("pre-auto-gc", _TRANSACTION),
    **dict.fromkeys(("status", "diff", "add"), ("post-index-change",)),
    **dict.fromkeys(("log", "show", "config", "remote", "ls-remote", "rev-parse"), ()),
}


def remote_urls(folder: str, arguments: Sequence[str], context: PolicyContext) -> list[str]:
    """Return where a push, pull or fetch connects, without passwords. Other commands give nothing."""
    return [url for each in repositories_at(folder, context)[:1] for url in _urls(each, arguments)]


def destination_concern(folder: str, arguments: Sequence[str], context: PolicyContext) -> Concern | None:
    """Return why a standing approval of a push, pull or fetch does not cover this one.

    It covers the remotes that the person set up. Any other place needs the grant `remote:URL`.
    """
    if not arguments or arguments[0] not in _CONNECTS:
        return None
    if odd := [each for each in arguments if each.startswith("-") and not _PLAIN_OPTION.fullmatch(each)]:
        return Concern("", f"with {odd[0]}, it cannot be told where Git connects")
    made, found = sandbox_repositories(files.rule_for(context).home), repositories_at(folder, context)
    named = _operands(arguments)[:1]
    urls = []
    # Git passes over a repository that is broken, so those further up count too.
    for index, repository in enumerate(found):
        is_new_place = index == 0 and named and not repository.values(f"remote.{named[0]}.url")
        if is_new_place or repository.identity in made:
            urls += _urls(repository, arguments)
        if arguments[0] != "push" or {"push.recursesubmodules", "submodule.recurse"} & _keys(repository):
            for path in made.values():
                if within(path, f"{repository.common_dir}/modules"):
                    urls += _urls(Repository(path, False, surroundings((), context)), ("fetch", "--all"))
    if not (new := [url for url in dict.fromkeys(urls) if f"remote:{url}" not in context.allowed]):
        return None
    # A folder's hooks would run, and a password in a URL may be a secret on its way out.
    can_last = all(re.match(r"(?!file:)[^/]+:", url) and "***" not in url for url in new)
    grants = tuple(f"remote:{url}" for url in new) if can_last else ()
    return Concern("", f"the agent chose the remote {', '.join(new)}", grants)


def active_hooks(folder: str, arguments: Sequence[str], context: PolicyContext) -> list[str]:
    """Return the hooks that the command may run. Any of them may in turn run files that the agent wrote."""
    hooks = []
    for repository in repositories_at(folder, context)[:1]:
        chosen = [repository.expand(each) for each in repository.values("core.hookspath")]
        names = _HOOKS_OF.get(arguments[0]) if arguments else ()
        for path in repository.hooks:
            above, name = os.path.split(path)
            is_called = name in names if names is not None else name != "pre-push"
            if (
                is_called
                and above in (chosen or [f"{repository.common_dir}/hooks"])
                and _does_something(path)
            ):
                hooks.append(path)
    return list(dict.fromkeys(hooks))


def describe(folder: str, arguments: Sequence[str], context: PolicyContext) -> str:
    """Return sentences for the question about the command, or an empty string if there is nothing to say."""
    sentences = []
    if urls := remote_urls(folder, arguments, context):
        sentences.append(f"Git would connect to {', '.join(urls)}.")
    if hooks := active_hooks(folder, arguments, context):
        sentences.append(
            f"It may run your hook {', '.join(hooks)}, and with it any file of the project that the hook "
            "uses, such as a Makefile or the tests. The agent can have changed those."
        )
    return " ".join(sentences)


def _does_something(hook: str) -> bool:
    above, name = os.path.split(hook)
    # Husky installs a stub for every hook.
    is_stub = above.endswith("/_") and not os.path.exists(f"{above[:-2]}/{name}")
    return os.access(resolve(hook), os.X_OK) and not is_stub


def _keys(repository: Repository) -> set[str]:
    return {setting.key for setting in repository.settings}


def _operands(arguments: Sequence[str]) -> list[str]:
    return [each for each in arguments[1:] if not each.startswith("-")]


def _urls(repository: Repository, arguments: Sequence[str]) -> list[str]:
    if not arguments or arguments[0] not in _CONNECTS:
        return []
    pushes = arguments[0] == "push"
    remotes = list(
        dict.fromkeys(each.key[7:].rpartition(".")[0] for each in repository.settings if names_url(each.key))
    )
    names = _operands(arguments)[:1] or _default_remotes(repository, pushes, remotes)
    if not pushes and ("--all" in arguments or repository.values("fetch.all")):
        names = [*names, *remotes]
    urls = []
    for name in names:
        own = repository.values(f"remote.{name}.pushurl") if pushes else []
        for url in own or repository.values(f"remote.{name}.url") or [name]:
            rewritten = _rewrite(repository, url, "pushinsteadof") if pushes and not own else None
            url = rewritten or _rewrite(repository, url, "insteadof") or url
            urls.append(re.sub(r"^(https?://)[^/]*@", r"\1***@", url))
    return [url for url in dict.fromkeys(urls) if url != "."]


def _default_remotes(repository: Repository, pushes: bool, remotes: list[str]) -> list[str]:
    head = repository.reader.text(f"{repository.git_dir}/HEAD") or ""
    branch = head.strip().removeprefix("ref: refs/heads/")
    keys = [f"branch.{branch}.pushremote", "remote.pushdefault"] if pushes else []
    if not re.fullmatch(r"ref: refs/heads/[^\s.][^\s]*\n|[0-9a-f]+\n", head) or _is_alias(repository, branch):
        # Git may take it for any branch.
        chosen = [each.value for each in repository.settings if each.key.endswith(("remote", "pushdefault"))]
        return [*remotes, *chosen]
    for key in (*keys, f"branch.{branch}.remote"):
        if values := repository.values(key):
            return values[-1:]
    # Git falls back on the only remote or on `origin`, which can also be the name of a folder.
    has_folder = os.path.lexists(f"{repository.folder}/origin") or os.path.lexists(
        f"{repository.folder}/origin.git"
    )
    return ["origin"] if "origin" in remotes else remotes + (["origin"] if has_folder else [])


def _is_alias(repository: Repository, branch: str) -> bool:
    return (repository.reader.text(f"{repository.common_dir}/refs/heads/{branch}") or "").startswith("ref:")


def _rewrite(repository: Repository, url: str, name: str) -> str | None:
    """Apply the longest of the `url.BASE.insteadOf` settings that matches."""
    rules = [
        (each.value, each.key[4 : -len(name) - 1])
        for each in repository.settings
        if each.key.startswith("url.") and each.key.endswith(f".{name}") and url.startswith(each.value)
    ]
    if not rules:
        return None
    prefix, base = max(rules, key=lambda rule: len(rule[0]))
    return base + url[len(prefix) :]
