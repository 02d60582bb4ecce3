"""The files that config.yaml and .env name, which may lie anywhere: scripts, keys and databases."""

import os
import re
import shlex
from collections.abc import Iterator
from string import Template

from hermes_gateway.config.secrets import model_sections
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.speech import LOCAL_STT_COMMAND
from hermes_gateway.tools.policy.path_rule import entries, resolve, within

_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")
_WORD = re.compile(r"""[^\s"'`;|&<>()=]+""")
_SCRIPT = re.compile(r"[^:*$]*\.(sh|bash|py|[cm]?[jt]s|rb|pl|php|jar)")
_INTERPRETER = re.compile(r"(.*/)?((ba|da|z)?sh|source|python[\d.]*|node|ruby|perl)")
#: The variables whose value is the path of a credential, such as GOOGLE_APPLICATION_CREDENTIALS.
_NAMES_A_KEY_FILE = re.compile(
    r"(\w+_)?((TOKEN|SECRETS?|PASSWORD|KEY|CREDENTIALS?)_?(FILE|PATH)|CREDENTIALS)|KUBECONFIG|PGPASSFILE|NETRC"
)
#: A key command may name the system's certificates, which all commands need.
_PUBLIC_FOLDERS = ("/usr/", "/etc/ssl/certs/", "/etc/pki/")
_SQLITE_FILES = ("", "-wal", "-shm", "-journal")


def private_files(settings: Settings, user_home: str) -> Iterator[str]:
    """Yield the databases and the files with keys, resolved. Some may not exist."""
    home = settings.home
    for database in (home.database, settings.memory.sqlite.file(home.root)):
        # SQLite keeps its logs beside the file that a link leads to.
        paths = [resolve(str(database)) + ending for ending in _SQLITE_FILES]
        yield from paths
        # Hiding a folder of its own also covers the logs that appear while a command runs.
        folder = os.path.dirname(paths[0])
        if _is_minor_folder(folder, settings, user_home) and {it.path for it in entries(folder)} <= {*paths}:
            yield folder
    for variables in (settings.environment, *(server.env for server in settings.mcp_servers.values())):
        for name, value in variables.items():
            if value.startswith(("/", "~/")) and _NAMES_A_KEY_FILE.fullmatch(name):
                yield from map(resolve, filter(os.path.isfile, [_expanded(value, user_home)]))
    for command in _key_commands(settings):
        for path, is_run in _named_files(command, str(home.root), settings, user_home):
            if not is_run and not path.startswith(_PUBLIC_FOLDERS):
                yield resolve(path)


def obeyed_files(settings: Settings, user_home: str) -> Iterator[str]:
    """Yield what key, speech and quick commands and MCP servers run, and the trusted certificates.

    These run unasked and outside the sandbox. Some of the paths may not exist.
    """
    home = settings.home.root
    yield from (
        os.path.join(home, _expanded(provider.ssl_ca_cert, user_home))
        for provider in settings.providers.values()
        if provider.ssl_ca_cert
    )
    commands = [(command, str(home)) for command in (*_key_commands(settings), *_speech_commands(settings))]
    commands += [(quick.command, str(settings.workspace)) for quick in settings.quick_commands.values()]
    commands += [
        (shlex.join((server.command, *server.args)), os.path.join(home, _expanded(server.cwd, user_home)))
        for server in settings.mcp_servers.values()
        if server.enabled
    ]
    for command, folder in commands:
        for path, is_run in _named_files(command, folder, settings, user_home):
            if is_run:
                yield path
                yield from (it for it in _loaded_with(path) if _is_minor_folder(it, settings, user_home))


def _key_commands(settings: Settings) -> list[str]:
    return [section.key_command for section in model_sections(settings) if section.key_command]


def _speech_commands(settings: Settings) -> list[str]:
    entries = (*settings.tts.providers.values(), *settings.stt.providers.values())
    local = settings.environment.get(LOCAL_STT_COMMAND, "")
    return [*(entry.command for entry in entries), local]


def _expanded(path: str, user_home: str) -> str:
    return user_home + path[1:] if path.startswith("~/") else path


def _named_files(command: str, start: str, settings: Settings, user_home: str) -> Iterator[tuple[str, bool]]:
    """Yield the files that a shell command names, and whether each is run. A script need not exist."""
    line = Template(command).safe_substitute(settings.environment, HERMES_HOME=settings.home.root)
    line = line.replace("\0", "")
    # Quotes may hold one path with spaces in it.
    quoted = [double or single for double, single in _QUOTED.findall(line)]
    words = [_expanded(word, user_home) for word in (*_WORD.findall(line), *quoted)]
    folders = [start]
    for before, word in zip(["", *words], words, strict=False):
        if before == "-m":
            module = word.partition(".")[0]
            paths = (f"{folder}/{module}{ending}" for folder in folders for ending in (".py", ""))
            yield from ((path, True) for path in paths if module.isidentifier() and os.path.exists(path))
            continue
        paths = (os.path.join(folder, word) for folder in reversed(folders))
        path = next(filter(os.path.exists, paths), "")
        if os.path.isdir(path):
            # The command may change to any folder that it names.
            folders.append(os.path.normpath(path))
        elif os.path.isfile(path):
            is_run = _SCRIPT.fullmatch(word) or _INTERPRETER.fullmatch(before) or os.access(path, os.X_OK)
            yield path, bool(is_run or before == ".")
        elif _SCRIPT.fullmatch(word) and " " not in word and ("/" in word or _INTERPRETER.fullmatch(before)):
            yield os.path.join(folders[-1], word), True


def _loaded_with(program: str) -> list[str]:
    """Return the folder from which a program loads more code, if that can be told."""
    folder = os.path.dirname(os.path.normpath(program))
    above = os.path.dirname(folder)
    if folder.endswith("/node_modules/.bin") or os.path.exists(f"{above}/pyvenv.cfg"):
        return [above]
    # Python looks for every module beside the script first.
    return [os.path.dirname(resolve(program))] if program.endswith(".py") else []


def _is_minor_folder(folder: str, settings: Settings, user_home: str) -> bool:
    """Whether a folder can be closed to commands without taking a whole project from them."""
    tops = (str(settings.workspace), str(settings.home.root), user_home)
    holds_top = any(within(resolve(top), resolve(folder)) for top in tops)
    is_project = os.path.lexists(f"{folder}/.git") or os.path.dirname(folder) in ("/", resolve(user_home))
    return not (holds_top or is_project)
