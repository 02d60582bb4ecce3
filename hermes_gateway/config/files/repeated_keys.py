"""Which keys of config.yaml may be written twice.

hermes-agent takes the last value. That is safe only if the first held nothing that restricts or guards.
"""

import re
from collections.abc import Iterator
from typing import Any

from hermes_gateway.config.convert import Keys, is_blank, plain_key

#: Settings that are known to restrict nothing. Any other may, even one that only an extension reads.
_HARMLESS = re.compile(
    r"""(
        model | providers | custom_providers | fallback_providers | fallback_model | auxiliary | embeddings
        | display | streaming | logging | timezone | session_reset | compression | context | quick_commands
        | stt | tts | voice | browser | delegation | personalities | onboarding | dashboard | _config_version
        | agent\.(max_turns|gateway_timeout|api_max_retries|verbose|reasoning_effort|personalities)
        | terminal\.timeout | skills\.(config|external_dirs) | memory\.\w+_char_limit
    )(\..*)?
    # A server that is lost as a whole offers no tools.
    | mcp_servers\.[^.]+""",
    re.VERBOSE,
)


def loses_no_rule(keys: Keys, first: Any, last: Any) -> bool:
    """Return whether the `last` value of a repeated key can replace the `first` and lose no restriction."""
    paths = (".".join(plain_key(str(key)) for key in lost) for lost in _lost(keys, first, last))
    return all(map(_HARMLESS.fullmatch, paths))


def _lost(keys: Keys, first: Any, last: Any) -> Iterator[Keys]:
    """Yield the keys of each value in `first` that `last` lacks or changes."""
    if isinstance(first, dict) and isinstance(last, dict):
        for key, value in first.items():
            yield from _lost((*keys, key), value, last.get(key))
    elif first != last and not is_blank(first):
        yield keys
