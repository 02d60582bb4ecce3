"""`hermes doctor`: checking the whole set-up, and saying how to fix what is wrong."""

import asyncio
import json
import re
from collections.abc import Awaitable, Iterator
from typing import TYPE_CHECKING, Any

import click

from hermes_gateway.cli.common.exiting import force_exit
from hermes_gateway.cli.common.output import json_option, one_line
from hermes_gateway.cli.common.readiness import BUILT_IN_MEMORY, CANNOT_START, check_readiness
from hermes_gateway.cli.common.standalone import with_core
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.config.settings import Settings
from hermes_gateway.platforms.registry import CHAT_SERVICES, load_settings
from hermes_gateway.service.control import client as control_client
from hermes_gateway.service.health import checks, verdict
from hermes_gateway.service.health.browser import check_browser
from hermes_gateway.store.sqlite.failures import cause_in
from hermes_gateway.system.health import Finding

if TYPE_CHECKING:
    from hermes_gateway.app.core import Core

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
#: Several checks report a failing memory provider in different words, which all begin like this.
_ABOUT_MEMORY_PROVIDER = re.compile(r"The memory provider \S+")


@click.command()
@click.option("--offline", is_flag=True, help="Do not contact the platforms, the model and MCP servers.")
@json_option
def doctor(offline: bool, as_json: bool) -> None:
    """Check config, permissions, tokens, model, extensions, jobs, MCP, memory, sandbox, service and PATH.

    Exits with 1 on a problem. It asks the model one short question, and prints no secrets or messages.
    """
    findings = []
    for finding in _examine(Home.current(), offline):
        findings.append(finding)
        if not as_json:
            level = click.style(f"{finding.level:<8}", fg=_COLOURS[finding.level])
            click.echo(f"{level} {finding.area:<11} {one_line(finding.text, None)}")
    if as_json:
        click.echo(json.dumps([finding._asdict() for finding in findings], indent=2))
    force_exit(any(finding.level == "problem" for finding in findings))


def _examine(home: Home, offline: bool) -> Iterator[Finding]:
    """Yield the findings with secrets masked, and each problem only once."""
    try:
        settings = load_settings(home)
    except ConfigError as error:
        yield Finding("problem", "config", str(error))
        return
    mask = Secrets(settings).mask
    reported: set[str] = set()
    for finding in _findings_until_config_error(settings, offline):
        # The trial start, the running gateway and a probe may each meet the same problem.
        provider = _ABOUT_MEMORY_PROVIDER.match(finding.text)
        cause = provider[0] if provider else cause_in(finding.text.removeprefix(CANNOT_START))
        if cause not in reported or finding.level != "problem":
            reported.add(cause)
            yield finding._replace(text=mask(finding.text))


def _findings_until_config_error(settings: Settings, offline: bool) -> Iterator[Finding]:
    try:
        yield from _findings(settings, offline)
    except ConfigError as error:
        yield Finding("problem", "config", str(error))


def _findings(settings: Settings, offline: bool) -> Iterator[Finding]:
    warnings = (Finding("warning", "config", text) for text in settings.warnings)
    yield from _or_ok("config", "config.yaml and .env load.", warnings)
    yield from _or_ok(
        "files", "Permissions, free space and databases are fine.", checks.check_files(settings)
    )
    yield from checks.check_access(settings)
    yield from _or_ok("service", "Installed and enabled.", checks.check_service(settings))
    yield from checks.check_path()
    yield from checks.check_checkpoints(settings)
    yield check_browser(settings)
    yield from _check_mcp_servers(settings)
    yield from _or_ok("start", "The gateway can start with these settings.", check_readiness(settings))

    running = None
    try:
        running = control_client.call(settings.home, "status", timeout=5)
    except control_client.NotRunning:
        as_service = "`hermes gateway start` or " if checks.has_systemd() else ""
        yield Finding("warning", "gateway", f"Not running. Run {as_service}`hermes gateway run`.")
    except control_client.ControlError as error:
        yield Finding("problem", "gateway", f"{error} Run `hermes gateway restart`.")
    yield checks.check_confinement(settings, is_running=bool(running))
    # A running gateway reports invalid jobs itself.
    yield from (each for each in checks.check_jobs(settings) if not running or each.level != "problem")
    if running:
        problems = (Finding("problem", "gateway", text) for text in verdict.problems(running).values())
        yield from _or_ok("gateway", verdict.summary(running), problems)
    else:
        yield from with_core(lambda core: _try_parts(core, offline), hook_folders=True)
    if not offline:
        skip = list(running["platforms"]) if running else []
        # The probes run with plugins loaded, since one of them may provide the model.
        yield from with_core(
            lambda core: _probe(settings, skip, dict(core.extensions.provided("model_providers")))
        )


def _check_mcp_servers(settings: Settings) -> Iterator[Finding]:
    for name, entry in settings.mcp_servers.items():
        if entry.enabled and not entry.problem and not entry.trusted:
            text = f"The tools of {name} ask for approval, and are refused in BOOT.md and in jobs."
            yield Finding("warning", "mcp", f"{text} To allow them, {entry.how_to_trust}.")


async def _try_parts(core: "Core", offline: bool) -> list[Finding]:
    """Start what a gateway would start, and report the faults that its `status` would."""
    await core.extensions.wait_until_loaded()
    if not offline:
        await asyncio.gather(core.mcp.connect(), _try_memory(core))
    troubled = filter(verdict.is_troubled, core.extensions.describe())
    broken = (Finding("problem", "extensions", verdict.trouble_of(each)) for each in troubled)
    return _or_ok("extensions", "All load.", broken) + [
        Finding("problem", part.partition(":")[0], fault.text) for part, fault in core.faults.current.items()
    ]


async def _try_memory(core: "Core") -> None:
    """Check a built-in memory provider, and wait for the outcome, which a gateway's own check does not."""
    settings = core.settings.now
    if (name := settings.memory.provider_name) in BUILT_IN_MEMORY:
        provider = core.providers.build_memory_provider(name)
        try:
            await asyncio.wait_for(provider.check(), settings.memory.timeout)
        except Exception as error:
            cause = str(error) or "it does not answer in time"
            core.faults.report(f"memory:{name}", f"The memory provider {name} fails: {cause}")
        await provider.close()


async def _probe(settings: Settings, skip: list[str], providers: dict[str, Any]) -> list[Finding]:
    """Try the model, and each platform's credentials.

    `skip` names the platforms of a running gateway, since a second connection would take its messages.
    """
    # This loads aiohttp, which tab completion and `--help` do without.
    from hermes_gateway.service.health import probes

    async def outcome(area: str, probe: Awaitable[str], needed: bool = True) -> Finding:
        try:
            return Finding("ok", area, await probe)
        except probes.ProbeFailed as error:
            is_problem = needed or "No model" not in str(error)
            return Finding("problem" if is_problem else "warning", area, str(error))

    real = [each for name, each in settings.platforms.items() if not settings.traits_of(name).local]
    attempts = [
        outcome(each.name, probes.try_platform(each))
        for each in real
        if each.name in CHAT_SERVICES and each.name not in skip
    ]
    return await asyncio.gather(
        *attempts, outcome("model", probes.try_model(settings, providers), needed=bool(real))
    )


def _or_ok(area: str, text: str, findings: Iterator[Finding]) -> list[Finding]:
    """Return the findings, or one `ok` finding with `text` if there are none."""
    return list(findings) or [Finding("ok", area, text)]
