"""Telling cheaply whether a home may have plugins. If it has none, no other module here is imported."""

from hermes_gateway.config.settings import Settings

_BUILT_IN_MEMORY_PROVIDERS = ("", "sqlite", "redis", "chromadb")


def may_have_plugins(settings: Settings) -> bool:
    in_home = settings.home.plugins.is_dir() and any(settings.home.plugins.iterdir())
    return in_home or names_any_plugin(settings) or settings.is_set("HERMES_ENABLE_PROJECT_PLUGINS")


def names_any_plugin(settings: Settings) -> bool:
    """Whether config.yaml mentions a plugin, which may then be an installed package."""
    is_built_in = memory_provider(settings).lower() in _BUILT_IN_MEMORY_PROVIDERS
    return bool(settings.plugins.enabled or settings.plugins.entries or not is_built_in)


def memory_provider(settings: Settings) -> str:
    """Return `memory.provider` as config.yaml spells it, or an empty string if it is not set."""
    memory = settings.raw.get("memory")
    return str(memory.get("provider") or "").strip() if isinstance(memory, dict) else ""
