"""/healthz, /readyz and /metrics on loopback. Imported only with `metrics.enabled`."""

import asyncio
import time
from collections.abc import Callable, Iterator

import prometheus_client as prometheus
import structlog
from aiohttp import web
from prometheus_client.core import GaugeMetricFamily

from hermes_gateway.hooks import events
from hermes_gateway.hooks.call import Call, Scope
from hermes_gateway.hooks.registry import HookRegistry
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.service.health import verdict
from hermes_gateway.system import net
from hermes_gateway.system.health import Faults

log = structlog.get_logger("hermes.metrics")

_SLOW_BUCKETS = (0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 180, 600)
_QUICK_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 30)
_LAG_INTERVAL = 0.5
_RETRY_INTERVAL = 5
#: A turn that is cancelled never ends, so its start must not be kept for ever.
_MAX_OPEN_TURNS = 10_000


class Metrics:
    """Counts events and handler calls for Prometheus, and serves the counts and the health checks."""

    def __init__(
        self,
        port: int,
        snapshot: Callable[[], verdict.Snapshot],
        recorder: EventRecorder,
        hooks: HookRegistry,
        faults: Faults,
    ) -> None:
        self._port = port
        self._snapshot = snapshot
        self._faults = faults
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)

        def counter(name: str, about: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"hermes_{name}", about, labels, registry=registry)

        def seconds(name: str, about: str, buckets: tuple[float, ...], *labels: str) -> prometheus.Histogram:
            return prometheus.Histogram(
                f"hermes_{name}_seconds", about, labels, registry=registry, buckets=buckets
            )

        self._turns = counter("turns", "Turns that ended.", "platform", "outcome")
        self._tokens = counter("tokens", "Tokens that the model counted.", "model", "kind")
        self._model_errors = counter("model_errors", "Failed attempts at a model call.", "model")
        self._tool_calls = counter("tool_calls", "Tool calls.", "status")
        self._hook_errors = counter("hook_errors", "Handler calls that raised or timed out.", "hook")
        self._turn_time = seconds("turn", "Length of a turn.", _SLOW_BUCKETS, "platform")
        self._model_time = seconds("model", "Length of a model call.", _SLOW_BUCKETS, "model")
        self._delivery_time = seconds(
            "delivery", "From storing a message to its acceptance.", _SLOW_BUCKETS, "platform"
        )
        self._hook_time = seconds("hook", "Length of a handler call.", _QUICK_BUCKETS, "hook")
        self._lag = seconds("loop_lag", "How late the event loop's timers fire.", _QUICK_BUCKETS)
        self._turn_starts: dict[str, float] = {}
        recorder.subscribe(self._count_event)
        hooks.subscribe(self._count_call)

    async def serve(self) -> None:
        """Serve until cancelled. A port that is taken is reported as a fault, and tried again."""
        port, faults = self._port, self._faults
        routes = [
            web.get("/healthz", _alive),
            web.get("/readyz", self._ready),
            web.get("/metrics", self._page),
        ]
        while True:
            try:
                async with net.serve("127.0.0.1", port, routes) as bound:
                    faults.clear("metrics")
                    log.info("Serving metrics", url=f"http://127.0.0.1:{bound}/metrics")
                    await self._measure_lag()
            except OSError as error:
                text = (
                    f"Metrics cannot be served ({error.strerror}). Free port {port}, or change metrics.port."
                )
                if "metrics" not in faults.current:
                    log.error(text)
                faults.report("metrics", text)
                await asyncio.sleep(_RETRY_INTERVAL)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the gauges for one scrape. They are read from the same snapshot as `status`."""
        now = self._snapshot()
        problems = verdict.problems(now)
        for name, about, value in (
            ("problems", "Problems that `hermes gateway status` lists.", len(problems)),
            ("turns_running", "Turns in progress.", now["turns_running"]),
            ("inbox_depth", "Messages not yet answered.", now["inbox"]["waiting"]),
            ("inbox_parked", "Messages whose turn was given up.", now["inbox"]["parked"]),
            ("outbox_depth", "Messages waiting to be sent.", now["outbox"]["waiting"]),
            ("outbox_parked", "Messages whose sending was given up.", now["outbox"]["parked"]),
        ):
            yield GaugeMetricFamily(f"hermes_{name}", about, value)
        up = GaugeMetricFamily(
            "hermes_platform_up", "1 unless it is failing.", labels=["platform", "direction"]
        )
        failing = [part.split(":") for part in problems if part.startswith("platform:")]
        for name in sorted({*now["platforms"], *(part[1] for part in failing)}):
            for direction in ("receiving", "sending"):
                works = not problems.keys() & {f"platform:{name}", f"platform:{name}:{direction}"}
                up.add_metric([name, direction], works)
        healthy = GaugeMetricFamily("hermes_hook_healthy", "0 if it is broken.", labels=["kind", "hook"])
        backlog = GaugeMetricFamily("hermes_hook_backlog", "Calls not yet finished.", labels=["kind", "hook"])
        # Two folders may declare one name, and Prometheus refuses a repeated series.
        by_name = {
            (each["kind"], each["name"]): each for each in sorted(now["extensions"], key=verdict.is_troubled)
        }
        for labels, each in by_name.items():
            healthy.add_metric(labels, not verdict.is_troubled(each))
            backlog.add_metric(labels, each["backlog"])
        yield from (up, healthy, backlog)

    async def _measure_lag(self) -> None:
        while True:
            due = time.monotonic() + _LAG_INTERVAL
            await asyncio.sleep(_LAG_INTERVAL)
            self._lag.observe(max(0, time.monotonic() - due))

    async def _ready(self, _request: web.Request) -> web.Response:
        if parts := verdict.blocking_parts(self._snapshot()):
            return web.Response(status=503, text=f"not ready: {', '.join(parts)}\n")
        return web.Response(text="ready\n")

    async def _page(self, _request: web.Request) -> web.Response:
        body = prometheus.generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    def _count_event(self, _name: str, event: events.Event, _scope: Scope) -> None:
        match event:
            case events.PreLlmCall():
                if len(self._turn_starts) >= _MAX_OPEN_TURNS:
                    self._turn_starts.clear()
                self._turn_starts[event.turn_id] = time.monotonic()
            case events.OnSessionEnd():
                self._turns.labels(event.platform, event.turn_exit_reason).inc()
                if started := self._turn_starts.pop(event.turn_id, None):
                    self._turn_time.labels(event.platform).observe(time.monotonic() - started)
            case events.PostApiRequest():
                self._model_time.labels(event.model).observe(max(0, event.api_duration))
                for kind in ("prompt", "output", "cache_read"):
                    self._tokens.labels(event.model, kind).inc(max(0, event.usage.get(f"{kind}_tokens", 0)))
            case events.ApiRequestError():
                self._model_errors.labels(event.model).inc()
            case events.PostToolCall() if event.name == events.PostToolCall.name:
                self._tool_calls.labels(event.status).inc()
            case events.MessageSent():
                self._delivery_time.labels(event.platform).observe(event.duration_ms / 1000)

    def _count_call(self, call: Call) -> None:
        name = call.extension.name
        # Adding zero makes the series exist before the first error.
        self._hook_errors.labels(name).inc(call.error is not None)
        if call.started_at:
            self._hook_time.labels(name).observe((call.ended_at or time.monotonic()) - call.started_at)


async def _alive(_request: web.Request) -> web.Response:
    return web.Response(text="ok\n")
