import re

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from hermes_gateway.config.paths import shipped_folder
from hermes_gateway.testing.waiting import until


async def test_metrics_count_what_happened_and_a_deaf_gateway_is_not_ready(gateway, telegram, model):
    gateway.configure(metrics={"enabled": True, "port": 0}, gateway={"max_retry_delay": 0.05})
    gateway.add_hook("audit", ["agent:start"], "def handle(event, context): 1 / 0")
    await gateway.start()
    await gateway.logged("Serving metrics")
    base = re.search(r"url=(http://127.0.0.1:\d+)", gateway.log)[1]

    async with aiohttp.ClientSession(base) as http:

        async def answers(path, status):
            async with http.get(path) as response:
                return response.status == status and await response.text()

        async def samples():
            families = text_string_to_metric_families(await answers("/metrics", 200))
            return {
                (each.name, *each.labels.values()): each.value for one in families for each in one.samples
            }

        async def counted(*series):
            return (await samples()).get(series)

        model.will_say("Hello.")
        model.will_fail(402, "No credit.")
        for text in ("Hi", "Again"):
            await telegram.say(text)
            await telegram.next_message()
        await until(lambda: counted("hermes_delivery_seconds_count", "telegram"))
        await until(lambda: counted("hermes_loop_lag_seconds_count"))
        await gateway.logged("[hooks] Error in handler", 2)
        now = await samples()
        assert now["hermes_turns_total", "answered", "telegram"] == 1
        assert now["hermes_turns_total", "failed", "telegram"] == 1
        assert now["hermes_turn_seconds_count", "telegram"] == 2
        assert now["hermes_tokens_total", "prompt", model.name] > 0
        assert now["hermes_hook_errors_total", "audit"] == now["hermes_hook_seconds_count", "audit"] == 2
        alerts = (shipped_folder("deploy") / "prometheus-alerts.yml").read_text()
        assert set(re.findall(r"\b(?:hermes|process)_\w+", alerts)) <= {series[0] for series in now}
        assert "No credit." in (await gateway.status())["faults"]["model"]["text"]

        assert await answers("/readyz", 200)
        telegram.updates.disturb("conflict")
        assert "platform:telegram:receiving" in await until(lambda: answers("/readyz", 503))
        assert await answers("/healthz", 200)
        assert await counted("hermes_platform_up", "receiving", "telegram") == 0
        assert await counted("hermes_platform_up", "sending", "telegram") == 1
        status = await gateway.cli("gateway", "status")
        assert (status.code, "receiving: conflict" in status.out, "sending: ok" in status.out) == (
            1,
            True,
            True,
        )
