"""The files that a `key_command` may run. It runs unasked and with every secret, so they are protected."""

import os
import re
from string import Template

from hermes_gateway.config.secrets import model_sections
from hermes_gateway.config.settings import Settings

_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")
_WORD = re.compile(r"""[^\s"'`;|&<>()=]+""")
_SCRIPT = re.compile(r".*/.*|.*\.(?:sh|py|js)")


def key_scripts(settings: Settings, user_home: str) -> list[str]:
    """Return each file that a key command names, and each script that it names but does not exist yet."""
    found = []
    for command in filter(None, (section.key_command for section in model_sections(settings))):
        line = Template(command).safe_substitute(settings.environment, HERMES_HOME=settings.home.root)
        # Quotes may hold one path with spaces in it, or a whole command.
        words = [*_WORD.findall(line), *(double or single for double, single in _QUOTED.findall(line))]
        # A command starts in the home folder, and may change to any folder that it names.
        folders = [str(settings.home.root)]
        for word in words:
            name = user_home + word[1:] if word.startswith("~/") else word
            for path in {os.path.join(folder, name) for folder in folders}:
                if os.path.isfile(path) or (_SCRIPT.fullmatch(name) and not os.path.exists(path)):
                    found.append(path)
                elif os.path.isdir(path) and os.path.normpath(path) not in folders:
                    folders.append(os.path.normpath(path))
    return found
