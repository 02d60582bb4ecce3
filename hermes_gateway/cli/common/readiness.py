"""The checks that `hermes migrate` and `hermes doctor` share.

Most findings come from a trial start, which assembles a real gateway but connects it to no platform.
"""

import contextlib
import sys
from collections.abc import Iterator

import uvloop
from msgspec.structs import replace

from hermes_gateway.cli.command_table import COMMANDS
from hermes_gateway.cli.common.startup import log_level, prepare
from hermes_gateway.compat.migration.choices import MigratedSettings
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.missing_platforms import missing_platforms
from hermes_gateway.config.settings import Settings
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.service.health import verdict
from hermes_gateway.service.lock import AlreadyRunning, refuse_beside_hermes_agent
from hermes_gateway.service.logs.lean_imports import import_structlog
from hermes_gateway.system.health import Finding

BUILT_IN_MEMORY = ("sqlite", "redis", "chromadb")
CANNOT_START = "The gateway cannot start: "


def check_readiness(settings: Settings, *, with_plugins: bool = True) -> Iterator[Finding]:
    """Yield whatever would keep a gateway from starting, or its jobs and skills from working.

    Plugins may provide models, platforms and tools, but loading them runs their code, so `with_plugins`
    can leave them out. No hook is loaded.
    """
    import_structlog()
    # This loads the whole gateway, which tab completion and `--help` do without.
    from hermes_gateway.cli.common.speech_readiness import missing_for_speech
    from hermes_gateway.workbench.rehearsal import scratch_folder

    # With a scratch database, log and socket, the trial leaves no trace and can run beside a gateway.
    with scratch_folder(), contextlib.redirect_stdout(sys.stderr):
        trial = _try_start(prepare(level=log_level(), console=log_level() is not None), with_plugins)
        # `uvloop.run` would wait for whatever plugins have left running.
        findings = uvloop.new_event_loop().run_until_complete(trial)
    try:
        refuse_beside_hermes_agent(settings.home)
    except AlreadyRunning as error:
        yield from _cannot_start(error)
    yield from findings
    yield from (Finding("warning", "speech", text) for text in missing_for_speech(settings))
    choices = None
    try:
        choices = MigratedSettings(settings)
        yield from choices.findings()
    except ConfigError as error:
        yield from _cannot_start(error)
    # In a home that is in use here, a variable such as HASS_TOKEN may be there for a hook or a skill.
    is_first_use = choices is not None and choices.is_first_use
    for name, text in missing_platforms(settings).items():
        yield Finding("problem" if is_first_use else "warning", name, text)


async def _try_start(settings: LiveSettings, with_plugins: bool) -> list[Finding]:
    """Assemble a gateway, close it again, and return the problems that it met."""
    # These load the whole gateway, which tab completion and `--help` do without.
    from hermes_gateway.app.gateway import Gateway
    from hermes_gateway.compat.migration.jobs_and_skills import RequirementChecker

    findings: list[Finding] = []
    # A memory provider would begin to connect, and to write its files, as soon as it is built.
    memory = settings.now.memory.provider_name
    settings.replace(replace(settings.now, memory=replace(settings.now.memory, provider="none")))
    plugins: set[str] = set()

    def is_wanted(extension: Extension) -> bool:
        if extension.kind == "plugin" and not extension.disabled:
            plugins.add(extension.name)
        return with_plugins and extension.kind == "plugin"

    try:
        gateway = Gateway(settings, cli_commands=COMMANDS, is_wanted=is_wanted)
    except ConfigError as error:
        return _cannot_start(error)
    core = gateway.core
    try:
        try:
            await gateway.assemble()
        except ConfigError as error:
            findings += _cannot_start(error)
        except Exception as error:
            # The real start would crash in the same place, and the other checks still have their use.
            findings.append(Finding("problem", "start", f"{CANNOT_START}it crashes with {error!r}."))
        await core.extensions.wait_until_loaded()
        for part, fault in core.faults.current.items():
            findings.append(Finding("problem", part.removeprefix("platform:").partition(":")[0], fault.text))
        troubled = filter(verdict.is_troubled, core.extensions.describe())
        findings += [Finding("problem", "extensions", verdict.trouble_of(each)) for each in troubled]
        if memory not in (*BUILT_IN_MEMORY, "none") and not core.extensions.provided("memory_providers"):
            text = (
                f"The memory provider {memory} is not here. Install a plugin that provides it, "
                "or run `hermes config set memory.provider sqlite`."
            )
            findings.append(Finding("problem", "memory", text))
        if plugins and not with_plugins:
            text = (
                f"A dry run loads no plugin, so what {', '.join(sorted(plugins))} may provide "
                "counts as missing. `hermes doctor --offline` loads them."
            )
            findings.append(Finding("warning", "extensions", text))
        providers = dict(core.extensions.provided("model_providers"))
        checker = RequirementChecker(settings.now, core.tools, core.skills.library(), core.models, providers)
        return [*findings, *checker.check_jobs(), *checker.check_boot_file(), *checker.check_skills()]
    finally:
        await gateway.close()


def _cannot_start(error: Exception) -> list[Finding]:
    return [Finding("problem", "start", CANNOT_START + line) for line in str(error).splitlines()]
