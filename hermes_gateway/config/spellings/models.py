"""Rewriting the other spellings that hermes-agent accepts for models and providers into our own."""

import re
from typing import Any

from msgspec.structs import replace

from hermes_gateway.config.convert import Keys, is_blank, plain_key
from hermes_gateway.config.files.yaml_file import YamlFile
from hermes_gateway.config.model import ProviderSettings

Section = dict[str, Any]
#: For each of our keys, its spellings in order of precedence.
Spellings = dict[str, tuple[str, ...]]

#: Keys of `model` that also count at the top of the file.
MODEL_KEYS_AT_TOP = ("provider", "base_url", "api_base", "context_length")

_COMMON: Spellings = {
    "base_url": ("base_url", "api_base"),
    "api_key": ("api_key",),
    "key_env": ("key_env", "api_key_env"),
    "key_command": ("key_command", "key_cmd"),
    "api_mode": ("api_mode", "transport"),
    "max_tokens": ("max_tokens", "max_output_tokens"),
    "context_length": ("context_length",),
    "extra_headers": ("extra_headers",),
    "extra_body": ("extra_body",),
}
_MODEL = _COMMON | {"default": ("default", "model", "name"), "api_key": ("api_key", "api")}
_PROVIDER = _COMMON | {"base_url": ("api", "url", "base_url"), "default_model": ("default_model", "model")}
_LISTED_PROVIDER = _PROVIDER | {"base_url": ("base_url", "url", "api")}

_API_MODES = {
    "chat_completions": r"(openai_)?(chat|completions|chat_completions)|openai(_compatible)?",
    "anthropic_messages": r"anthropic|(anthropic_)?messages",
    "codex_responses": r"(codex_|openai_)?responses",
    # These two are real and unsupported, so they must reach the error that says so.
    "bedrock_converse": "bedrock_converse",
    "codex_app_server": "codex_app_server",
}
#: hermes-agent's providers that take a sign-in or a cloud account, and no key.
_SIGN_IN_PROVIDER = re.compile(r"nous|codex|oauth|copilot|bedrock|vertex", re.I)
_SUMMARY_PROVIDER = "auxiliary.compression"


def respell_models(config: YamlFile) -> None:
    """Rewrite the sections about models in `config.data`. The sections as they were read stay unchanged."""
    data = config.data
    data["model"] = _main_model(config)
    if isinstance(providers := data.get("providers"), dict):
        data["providers"] = {
            name: _provider(config, entry, ("providers", name), _PROVIDER)
            for name, entry in providers.items()
        }
    for key in ("fallback_providers", "fallback_model"):
        if isinstance(entries := data.get(key), list):
            data[key] = [_fallback(config, entry, (key, at)) for at, entry in enumerate(entries)]
        else:
            data[key] = _fallback(config, entries, (key,))
    data["embeddings"] = _with_our_keys(config, data.get("embeddings"), ("embeddings",), _COMMON)
    if isinstance(stt := data.get("stt"), dict):
        own = stt.get(str(stt.get("provider")).lower())
        data["stt"] = _with_our_keys(config, _non_blank(own) | _non_blank(stt), ("stt",), _COMMON)
    _lift_summary_model(config)
    data["auxiliary"] = {"vision": _vision_model(config)}


def custom_providers(config: YamlFile) -> dict[str, ProviderSettings]:
    """Return the entries of the list `custom_providers` by name. Of two with one name, the first counts."""
    providers: dict[str, ProviderSettings] = {}
    entries = config.convert(list[dict[str, Any]], "custom_providers")
    for at, written in enumerate(entries):
        keys = ("custom_providers", at)
        entry = config.converter.convert(
            ProviderSettings, _provider(config, written, keys, _LISTED_PROVIDER), keys
        )
        if entry.api_key:
            entry = replace(entry, key_env="")  # Only under `providers` does the variable win.
        if entry.name:
            providers.setdefault(entry.name, entry)
        else:
            config.warnings.append(
                f"{config.location_of(*keys)}: this provider cannot be used without a `name`. "
                "Begin each entry with `- name:`."
            )
    return providers


def _main_model(config: YamlFile) -> Any:
    """Return the `model` section with our keys, including those that were written at the top level."""
    model = config.data.get("model")
    if is_blank(model) or isinstance(model, str):
        model = {"default": model}
    if not isinstance(model, dict):
        return model
    at_top = _non_blank({key: config.data.pop(key, None) for key in MODEL_KEYS_AT_TOP})
    model = _with_our_keys(config, at_top, (), _COMMON) | _non_blank(
        _with_our_keys(config, model, ("model",), _MODEL)
    )
    if older := config.converter.mapping(model.pop("default_headers", None), ("model", "default_headers")):
        newer = config.converter.mapping(model.get("extra_headers"), ("model", "extra_headers"))
        model["extra_headers"] = older | newer
    return model


def _provider(config: YamlFile, written: Any, keys: Keys, spellings: Spellings) -> Any:
    """Return a provider's entry with our keys, and with its `models` as a map."""
    if not isinstance(written, dict):
        return written
    if isinstance(api := written.get("api"), str) and (mode := _api_mode(api)):
        # Files that came from OpenClaw name the API here, and have the URL under another key.
        written = {"transport": mode} | written | {"api": None}
    entry = _with_our_keys(config, written, keys, spellings)
    listed = entry.get("models")
    if isinstance(listed, list):
        listed = {str(it.get("id") or it.get("name")): it for it in listed if isinstance(it, dict)}
    entry["models"] = {
        name: _with_our_keys(config, about, (*keys, "models", name), _COMMON)
        for name, about in _non_blank(listed).items()
        if isinstance(about, dict)
    }
    return entry


def _fallback(config: YamlFile, written: Any, keys: Keys) -> Any:
    """Return a fallback's entry with our keys, or None if all its keys are empty."""
    is_empty = isinstance(written, dict) and not _non_blank(written)
    return None if is_empty else _with_our_keys(config, written, keys, _COMMON)


def _lift_summary_model(config: YamlFile) -> None:
    """Turn `auxiliary.compression` into `compression.summary_model`, and into a provider if it has a URL."""
    data, keys = config.data, ("auxiliary", "compression")
    task = _non_blank(
        _with_our_keys(config, _non_blank(data.get("auxiliary")).get("compression"), keys, _COMMON)
    )
    compression, providers = data.get("compression") or {}, data.get("providers") or {}
    if not (task.get("model") and isinstance(compression, dict) and isinstance(providers, dict)):
        return
    if compression.get("summary_model") or data.get("compression") is False:
        return
    provider = str(task.get("provider", "auto"))
    if task.get("base_url"):
        provider = _SUMMARY_PROVIDER
        data["providers"] = providers | {provider: {key: task.get(key) for key in _COMMON}}
    elif _SIGN_IN_PROVIDER.search(provider):
        config.warnings.append(
            f"{config.location_of(*keys, 'provider')}: the provider {provider} is not supported, so the "
            "conversation's own model writes summaries. To choose another, set compression.summary_model."
        )
        return
    prefix = "" if provider.lower() in ("auto", "main", "custom") else f"{provider}:"
    data["compression"] = compression | {"summary_model": f"{prefix}{task['model']}"}


def _vision_model(config: YamlFile) -> Any:
    """Return `auxiliary.vision` with our keys, or None if its provider is not supported."""
    keys, written = ("auxiliary", "vision"), _non_blank(config.data.get("auxiliary")).get("vision")
    task = _non_blank(_with_our_keys(config, written, keys, _COMMON))
    if not task.get("base_url") and _SIGN_IN_PROVIDER.search(provider := str(task.get("provider", ""))):
        config.warnings.append(
            f"{config.location_of(*keys, 'provider')}: the provider {provider} is not supported, so the "
            "conversation's own model looks at images. To choose another, set auxiliary.vision.provider."
        )
        return None
    return task


def _with_our_keys(config: YamlFile, written: Any, keys: Keys, spellings: Spellings) -> Any:
    """Return a copy of a section with our keys. Any other value is left for the converter to refuse."""
    if not isinstance(written, dict):
        return written
    section = dict(written)
    by_snake_case = {plain_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key)): key for key in written}
    for ours, names in spellings.items():
        # Our own spelling wins over the same name in camel case.
        found = [key for name in names for key in (name, by_snake_case.get(name)) if key in written]
        given = [key for key in found if not is_blank(written[key])]
        if given and given[0] != ours:
            section[ours] = written[given[0]]
        for key in found:
            if key != ours:
                section.pop(key, None)
    if section.get("context_length") == 0:
        del section["context_length"]
    if mode := section.get("api_mode"):
        section["api_mode"] = _api_mode(str(mode))
        if not section["api_mode"] and plain_key(str(mode)) != "auto":
            config.warnings.append(
                f'{config.location_of(*keys, "api_mode")}: there is no api_mode "{mode}", '
                "so the provider's usual one is used. "
                "Write chat_completions, anthropic_messages or codex_responses."
            )
    return section


def _api_mode(written: str) -> str:
    """Return our name for an API mode, or "" if `written` names none."""
    return next((mode for mode, names in _API_MODES.items() if re.fullmatch(names, plain_key(written))), "")


def _non_blank(section: Any) -> Section:
    """Return the entries of a section that have a value, or {} if it is not a section."""
    entries = section.items() if isinstance(section, dict) else ()
    return {key: value for key, value in entries if not is_blank(value)}
