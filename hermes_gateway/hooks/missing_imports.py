"""Tell the user what to do about a module that an extension or a script could not import."""

from importlib.machinery import PathFinder
from pathlib import Path

#: Top-level packages of hermes-agent, which no library would bring.
_HOST_PACKAGES = (
    "agent",
    "cli",
    "cron",
    "gateway",
    "model_tools",
    "plugins",
    "providers",
    "run_agent",
    "tools",
)
#: Libraries that are installed by another name than they are imported by.
_DISTRIBUTIONS = {
    "Crypto": "pycryptodome",
    "OpenSSL": "pyOpenSSL",
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "discord": "discord.py",
    "docx": "python-docx",
    "fitz": "PyMuPDF",
    "git": "GitPython",
    "github": "PyGithub",
    "google.auth": "google-auth",
    "google.genai": "google-genai",
    "google.oauth2": "google-auth",
    "googleapiclient": "google-api-python-client",
    "jwt": "PyJWT",
    "paho": "paho-mqtt",
    "pptx": "python-pptx",
    "serial": "pyserial",
    "sklearn": "scikit-learn",
    "telegram": "python-telegram-bot",
}


def cure_for_script(module: str) -> str:
    """Like `cure_for`, for a job's script, which runs in a Python of its own."""
    if _is_hermes_agents(module.partition(".")[0]):
        return ". A script cannot import hermes-agent's modules here. Use $HERMES_HOME or run `hermes`."
    return cure_for(ModuleNotFoundError(name=module)) or ". `hermes plugins add-library` installs libraries."


def _is_hermes_agents(package: str) -> bool:
    return package in (*_HOST_PACKAGES, "toolsets", "utils") or package.startswith("hermes_")


def cure_for(error: BaseException) -> str:
    """Return advice to append to the error's text. It is empty unless the error is a failed import."""
    if not isinstance(error, ImportError) or not error.name:
        return ""
    top = error.name.partition(".")[0]
    if _is_hermes_agents(top):
        return (
            ". That part of hermes-agent is not offered here: docs/reference/host-imports.md lists what is."
        )
    if not isinstance(error, ModuleNotFoundError):
        return ""
    command = f"`hermes plugins add-library {_DISTRIBUTIONS.get(error.name) or _DISTRIBUTIONS.get(top, top)}`"
    if top == error.name or error.name in _DISTRIBUTIONS:
        return f". If that is a library, run {command}."
    package, (*folders, leaf) = PathFinder.find_spec(top), error.name.split(".")[1:]
    locations = (package and package.submodule_search_locations) or ()
    if any(any(Path(location, *folders).glob(f"{leaf}.cpython-*")) for location in locations):
        return f". It was built for another version of Python. Run {command} again, or name what brought it."
    return ""
