"""The data of each page. It blocks, so it is read on a thread."""

import contextlib
import datetime
from collections import Counter
from collections.abc import Mapping
from typing import Any

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.cron.jobs_file import read_entries
from hermes_gateway.cron.overview import describe
from hermes_gateway.hooks import catalog
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.control import client as control_client
from hermes_gateway.service.control.abridged import SUMMARY_KEYS, abridged
from hermes_gateway.service.health import verdict
from hermes_gateway.store import usage
from hermes_gateway.store.schema import connect
from hermes_gateway.workbench import history
from hermes_gateway.workbench.stats import stats

USAGE_DAYS = 14


class Pages:
    """Gathers the data of the console's pages from gateway.db and from the running gateway."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._settings = LiveSettings(load_settings(home))
        self._loaded_change_times = self._change_times()

    def read(self, page: str, query: Mapping[str, str]) -> object:
        """Return one page's data. Raises `ValueError` for a request that makes no sense."""
        show, before = self._settings.shown, query.get("before", "")
        self._follow_settings()
        with contextlib.closing(connect(self._home.database)) as log:
            match page:
                case "catalog":
                    return {"events": list(catalog.EVENTS), "telling": SUMMARY_KEYS}
                case "health":
                    status = self._call("status")
                    return status | {"problems": list(verdict.problems(status).values())}
                case "hooks":
                    failures = self._call("hooks.flush")
                    return stats(log, self._call("status")["extensions"], failures, 86400)
                case "events":
                    return history.event_page(log, query.get("pattern") or "*", int(before or 0), show)
                case "turns":
                    return history.turn_page(log, before, show)
                case "trace":
                    with contextlib.suppress(control_client.NotRunning):
                        self._call("hooks.flush")
                    return history.trace(log, query.get("turn", ""), show)
                case "usage":
                    days = [str(datetime.date.today() - datetime.timedelta(n)) for n in range(USAGE_DAYS)]
                    return _tokens(days[::-1], usage.since(log, days[-1])) | {"jobs": self._jobs()}
        raise ValueError(f"There is no page {page}.")

    def _call(self, method: str) -> Any:
        return control_client.call(self._home, method, timeout=5)

    def _change_times(self) -> list[int]:
        return [path.stat().st_ctime_ns for path in (self._home.config, self._home.env) if path.exists()]

    def _follow_settings(self) -> None:
        """Load the settings again if they have changed, so that a newly added secret is masked too."""
        if (times := self._change_times()) != self._loaded_change_times:
            with contextlib.suppress(ConfigError):
                self._settings.replace(load_settings(self._home))
            self._loaded_change_times = times

    def _jobs(self) -> list[Any]:
        jobs = describe(self._settings.now, read_entries(self._home.jobs))
        return [abridged(job, self._settings.shown) for job in jobs]


def _tokens(days: list[str], spent: list[usage.DailyUsage]) -> dict[str, Any]:
    by_day: dict[str, Counter[str]] = {day: Counter(calls=0, input=0, output=0) for day in days}
    by_account: dict[str, Counter[str]] = {}
    for each in spent:
        counts = {"calls": each.model_calls, "input": each.prompt_tokens, "output": each.output_tokens}
        by_day.setdefault(each.day, Counter()).update(counts)
        by_account.setdefault(each.account, Counter()).update(counts)
    largest = sorted(by_account.items(), key=lambda it: -it[1]["input"] - it[1]["output"])[:50]
    return {
        "days": [{"day": day, **counts} for day, counts in by_day.items()],
        "accounts": [{"account": account, **counts} for account, counts in largest],
    }
