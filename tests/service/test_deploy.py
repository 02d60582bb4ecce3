import asyncio
import os
import re
import ssl
import subprocess
from pathlib import Path

import aiohttp
import msgspec
import pytest
import yaml

from hermes_gateway.config.paths import Home
from hermes_gateway.models.resolve import Resolver
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.testing.ports import reserve_port
from hermes_gateway.testing.waiting import until

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
PROGRAMS = Path(os.environ.get("CI_CACHE", ROOT / ".ci/cache")) / "service/usr"


def test_the_sample_config_holds_real_keys_with_their_defaults(tmp_path):
    home = Home(tmp_path)
    sample = load_settings(home, config_text=(DEPLOY / "config.yaml").read_text())
    assert msgspec.structs.replace(sample, raw={}) == load_settings(home)
    for name, section in sample.raw.items():
        known = getattr(sample, name)
        assert not isinstance(section, dict) or section.keys() <= set(known.__struct_fields__)


def test_the_sample_variables_switch_everything_on(tmp_path):
    text = re.sub(r"(?m)^#(?=[A-Z_]+=)", "", (DEPLOY / "env.example").read_text())
    settings = load_settings(Home(tmp_path), env_text=text)
    assert settings.warnings == ()
    served = [name for name, platform in settings.platforms.items() if platform.allowed_users]
    assert served == ["telegram", "discord", "feishu", "dingtalk"]
    assert Resolver(settings).endpoint(settings.model).api_key == "your-openrouter-key"


@pytest.mark.real
def test_each_alert_fires_on_its_trouble_and_none_on_a_healthy_gateway(tmp_path):
    rules = DEPLOY / "prometheus-alerts.yml"
    job, flat, rising = '{job="hermes-gateway"}', "1x30", "0+10x30"
    healthy = {
        f"up{job}": flat,
        f"process_start_time_seconds{job}": flat,
        "hermes_platform_up": flat,
        "hermes_problems": "0x30",
        'hermes_turns_total{outcome="answered"}': rising,
        'hermes_turns_total{outcome="failed"}': "0+1x30",
        "hermes_outbox_depth": flat,
        "hermes_delivery_seconds_count": rising,
        "hermes_outbox_parked": "0x30",
        "hermes_hook_errors_total": flat,
        "hermes_hook_healthy": flat,
        "hermes_loop_lag_seconds_sum": flat,
        "hermes_loop_lag_seconds_count": rising,
    }
    troubles = {
        "HermesDown": {f"up{job}": "0x30"},
        "HermesPlatformDown": {"hermes_platform_up": "0x30"},
        "HermesHasProblems": {"hermes_problems": flat},
        "HermesRestartLoop": {f"process_start_time_seconds{job}": rising},
        "HermesTurnsFailing": {'hermes_turns_total{outcome="failed"}': "0+20x30"},
        "HermesRepliesStuck": {"hermes_delivery_seconds_count": flat},
        "HermesRepliesParked": {"hermes_outbox_parked": flat},
        "HermesHookFailing": {"hermes_hook_errors_total": rising},
        "HermesLoopSlow": {"hermes_loop_lag_seconds_sum": rising},
    }
    assert list(troubles) == re.findall(r"alert: (\w+)", rules.read_text())

    def case(alert):
        series = healthy | troubles.get(alert, {})
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "29m", "exp_samples": firing}],
        }

    cases = tmp_path / "cases.yml"
    cases.write_text(yaml.safe_dump({"rule_files": [str(rules)], "tests": [*map(case, ["", *troubles])]}))
    subprocess.run([PROGRAMS / "bin/promtool", "test", "rules", cases], check=True)


@pytest.fixture
def two_ports():
    with reserve_port() as one, reserve_port() as other:
        yield one, other


@pytest.mark.real
async def test_a_telegram_webhook_passes_through_the_sample_proxy(
    gateway, telegram, model, tmp_path, two_ports
):
    outer, inner = two_ports
    key, certificate = tmp_path / "privkey.pem", tmp_path / "fullchain.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    server = (
        (DEPLOY / "nginx.conf")
        .read_text()
        .replace("listen 443", f"listen 127.0.0.1:{outer}")
        .replace("127.0.0.1:8443", f"127.0.0.1:{inner}")
        .replace("/etc/letsencrypt/live/bot.example.org", str(tmp_path))
    )
    scratch = "".join(
        f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {scratch}\n{server} }}"
    )
    nginx = await asyncio.create_subprocess_exec(
        PROGRAMS / "sbin/nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"
    )
    try:
        # The mock speaks no TLS, so its own calls go straight to the gateway and this test makes the other.
        url = f"http://127.0.0.1:{inner}/telegram"
        gateway.set_env(TELEGRAM_WEBHOOK_URL=url, TELEGRAM_WEBHOOK_PORT=str(inner))
        await gateway.start()
        await until(lambda: telegram.updates.webhook and (tmp_path / "pid").exists())
        sender = {"id": int(telegram.owner), "type": "private", "is_bot": False, "first_name": "Ada"}
        message = {"message_id": 1, "date": 1, "from": sender, "chat": sender, "text": "Hi"}
        secret = {"X-Telegram-Bot-Api-Secret-Token": telegram.updates.webhook["secret_token"]}
        model.will_say("Hello.")
        trusting = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=certificate))
        async with aiohttp.ClientSession(f"https://127.0.0.1:{outer}", connector=trusting) as http:
            update = {"update_id": 1, "message": message}
            assert (await http.post("/telegram", json=update)).status == 403
            assert (await http.post("/telegram", json=update, headers=secret)).status == 200
            assert (await http.get("/metrics")).status == 404
        assert (await telegram.next_message()).text == "Hello."
    finally:
        nginx.kill()
        await nginx.wait()
