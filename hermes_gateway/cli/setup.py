"""`hermes setup`: a platform, its owner and a model. Each is tried before it is saved."""

import asyncio
import contextlib
import secrets
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import click

from hermes_gateway.cli.common.startup import prepare
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files import edit
from hermes_gateway.config.paths import Home
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.providers import PROVIDERS
from hermes_gateway.models.resolve import Resolver
from hermes_gateway.platforms.registry import CHAT_SERVICES, load_settings
from hermes_gateway.platforms.spec import PlatformSpec
from hermes_gateway.service import lock
from hermes_gateway.service.health import checks, probes
from hermes_gateway.system.printable import printable

T = TypeVar("T")

#: Seconds that the person has to send the code to the bot.
_CODE_TIMEOUT = 300
_PLATFORM_CHOICES = click.Choice([*CHAT_SERVICES, "none"], case_sensitive=False)


@click.command()
@click.option("--platform", type=_PLATFORM_CHOICES)
@click.option(
    "--token", envvar="HERMES_SETUP_TOKEN", show_envvar=True, help="Bot token, or the app's secret."
)
@click.option("--app-id", help="Feishu's app id or DingTalk's client id.")
@click.option("--owner", metavar="ID", help="Your user id there, or `learn` to prove it with a message.")
@click.option("--provider", help="openrouter, anthropic, openai, ollama, ... or custom.")
@click.option("--base-url", metavar="URL", help="An OpenAI-compatible endpoint.")
@click.option("--model", help="The model's name.")
@click.option("--api-key", envvar="HERMES_SETUP_API_KEY", show_envvar=True, help="The provider's key.")
@click.option("--check/--no-check", default=True, help="Try the token and the model (the default).")
def setup(check: bool, **given: str | None) -> None:
    """Connect a platform and a model. On a terminal it asks for what the options leave out."""
    wizard = _Wizard(given, check)
    wizard.repeat(wizard.platform)
    wizard.repeat(wizard.model)
    is_running = bool(lock.holder(wizard.home))
    sandbox = checks.check_confinement(load_settings(wizard.home), is_running=is_running)
    if sandbox.level != "ok":
        click.secho(sandbox.text, fg="yellow")
    if is_running:
        click.echo("Done. `hermes gateway restart` connects a new platform.")
    else:
        click.echo(
            "Done. Try it with `hermes gateway run`, or keep it running with `hermes gateway install`."
        )


class _Wizard:
    """The steps of `hermes setup`. Each answer comes from an option or, on a terminal, from a question."""

    def __init__(self, given: dict[str, str | None], check: bool) -> None:
        self._given, self._check = given, check
        self._attended = sys.stdin.isatty()
        if not self._attended and not any(given.values()):
            raise click.UsageError("There is no terminal to ask on. Give the answers as options.")
        self.home = Home.current()
        prepare(console=False)

    def repeat(self, step: Callable[[], None]) -> None:
        """Run a step. On a terminal, offer to run it again for as long as it fails."""
        while True:
            try:
                return step()
            except click.ClickException as error:
                if not self._attended:
                    raise
                click.secho(error.message, fg="red")
                click.confirm("Try again?", default=True, abort=True)

    def platform(self) -> None:
        """Ask for a platform and its credentials, try and save them, and go on to its owner."""
        present = load_settings(self.home).platforms
        first = next(iter(CHAT_SERVICES))
        implied = first if self._given.get("token") or self._given.get("owner") else ""
        name = self._ask(
            "platform", "Platform", "none" if present else first, implied, type=_PLATFORM_CHOICES
        )
        if name in ("", "none"):
            return
        spec = CHAT_SERVICES[name]
        if self._attended and spec.setup_hint:
            click.echo(spec.setup_hint)
        variables = self._ask_for_credentials(spec)
        changes = edit.Changes(env={key: value for key, value in variables.items() if value})
        settings = changes.preview(self.home, load_settings)
        if name not in settings.platforms:
            cure = f"Give {' and '.join(variables)}, and remove any `enabled: false` for it from config.yaml."
            raise click.ClickException(f"{name} would stay off. {cure}")
        platform = settings.platforms[name]
        # A second connection would take messages from the gateway that has the first.
        in_use = bool(lock.holder(self.home)) and present.get(name) == platform
        if self._check and not in_use:
            click.echo(_run(probes.try_platform(platform), settings))
        changes.save(self.home, load_settings)
        self._owner(spec, settings, in_use)

    def _ask_for_credentials(self, spec: PlatformSpec) -> dict[str, str]:
        """Return the variables that switch the platform on, with the values that were given for them."""
        if not spec.credentials:
            return {f"{spec.name.upper()}_ENABLED": "true"}
        *ids, secret = spec.credential_variables
        variables = {key: self._ask("app_id", key) for key in ids}
        return variables | {secret: self._ask("token", secret, hide_input=True)}

    def _owner(self, spec: PlatformSpec, settings: Settings, in_use: bool) -> None:
        """Put the person on the allow-list, and make their direct chat the home channel if it is known."""
        name, platform = spec.name, settings.platforms[spec.name]
        question = "Your user id there (`learn` finds it out from a message)"
        owner = self._ask("owner", question, "" if platform.allowed_users or in_use else "learn")
        changes = edit.Changes()
        if owner == "learn":
            if in_use:
                raise click.ClickException(
                    "The gateway would get the message. Run `hermes gateway stop` first."
                )
            code = f"{secrets.randbelow(10**8):08}"
            click.echo(f"Send {code} to the bot now, in a direct chat.")
            sender = _run(probes.learn_sender(self.home, platform, code, _CODE_TIMEOUT), settings)
            owner = sender.user_id
            click.echo(printable(f"That was {sender.user_name or 'user'} ({owner})."))
            if not platform.home_channel and sender.chat_type == "dm":
                changes.env[f"{name.upper()}_HOME_CHANNEL"] = sender.chat_id
        elif owner and spec.direct_chat_of and not platform.home_channel:
            try:
                changes.env[f"{name.upper()}_HOME_CHANNEL"] = spec.direct_chat_of(owner)
            except ValueError as error:
                raise click.ClickException(f"{error} Answer `learn`.") from None
        if owner:
            everywhere = settings.environment.get("GATEWAY_ALLOWED_USERS", "").replace(" ", "").split(",")
            listed = platform.allowed_users.difference(everywhere) | {owner}
            changes.env[f"{name.upper()}_ALLOWED_USERS"] = ",".join(sorted(listed))
            changes.save(self.home, load_settings)
        elif not platform.allowed_users:
            click.echo("Nobody is on the allow-list yet. Add yourself with --owner.")

    def model(self) -> None:
        """Ask for a provider, a model and a key, and try and save them."""
        settings = load_settings(self.home)
        current, endpoint = settings.model, None
        if (resolver := Resolver(settings)).is_configured(current):
            with contextlib.suppress(ConfigError):
                endpoint = resolver.endpoint(current)
        if not any(self._given.get(key) for key in ("provider", "base_url", "model", "api_key")):
            if not self._attended and not endpoint:
                click.echo("The gateway also needs a model: give --provider and --api-key, or --base-url.")
            if not self._attended or (endpoint and click.confirm(f"Keep {endpoint.name}?", default=True)):
                return
        known = current.provider
        if known == "auto":
            detected = endpoint.provider if endpoint else "openrouter"
            known = "custom" if current.base_url else detected
        usual = "custom" if self._given.get("base_url") else known
        name = self._ask("provider", f"Provider ({', '.join(PROVIDERS)}, custom)", usual, usual).lower()
        provider, same = PROVIDERS.get(name), name == known
        url = current.base_url if same else ""
        if name == "custom" or self._given.get("base_url"):
            url = self._ask("base_url", "Base URL, such as http://127.0.0.1:8080/v1", url, url)
            if not url:
                raise click.ClickException("A custom provider needs a URL. Give --base-url.")
        usual = provider.default_model if provider else ""
        if same and current.default:
            usual = current.default
        values = {"provider": name, "base_url": url, "default": self._ask("model", "Model", usual, usual)}
        if not same or url != current.base_url:
            # These belong to the old endpoint, whose key must not go to the new one.
            values |= dict.fromkeys(("api_key", "key_env", "api_mode"), "")
        changes = edit.Changes()
        if key := self._ask("api_key", "API key (Enter for none, or to keep it)", hide_input=True):
            variable = provider.key_envs[0] if provider and provider.key_envs and not url else "MODEL_API_KEY"
            changes.env[variable] = key
            values["api_key"] = f"${{{variable}}}" if variable == "MODEL_API_KEY" else ""
        changes.config = {("model", key): new for key, new in values.items() if new != getattr(current, key)}
        if self._check:
            settings = changes.preview(self.home, load_settings)
            click.echo(_run(probes.try_model(settings), settings))
        changes.save(self.home, load_settings)

    def _ask(self, option: str, question: str, suggested: str = "", unattended: str = "", **how: Any) -> str:
        """Return the option's value, or else ask. An option answers only once, so a second try asks."""
        if answer := self._given.pop(option, None):
            return answer.strip()
        if not self._attended:
            return unattended
        return str(click.prompt(question, default=suggested, show_default=bool(suggested), **how)).strip()


def _run(probe: Coroutine[Any, Any, T], settings: Settings) -> T:
    try:
        return asyncio.run(probe)
    except probes.ProbeFailed as error:
        raise click.ClickException(Secrets(settings).mask(str(error))) from None
