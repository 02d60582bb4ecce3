"""The variables that send a confined command's connections to the proxy."""

from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.policy.hosts import Networks, may_connect
from hermes_gateway.tools.sandbox.network.namespace import PROXY_PORT
from hermes_gateway.tools.sandbox.network.outbound import CONNECT_SECONDS


def proxy_environment(address: str, allowed: Networks, context: ToolContext) -> dict[str, str]:
    """Return the variables for a command whose proxy is at `address`. They replace the gateway's own."""
    url = f"http://{address}:{PROXY_PORT}"
    # `localhost` is always the conversation's own. A loopback address that is allowed is the machine's.
    direct = [
        "localhost",
        "0.0.0.0",
        *(each for each in ("127.0.0.1", "::1") if not may_connect(each, allowed)),
    ]
    usual = {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": ",".join(direct)}
    environment = usual | {name.upper(): value for name, value in usual.items()}
    environment |= {
        "NODE_USE_ENV_PROXY": "1",
        # These outrank a proxy in the tool's own configuration file, which could not be reached.
        "npm_config_proxy": url,
        "npm_config_https_proxy": url,
        "npm_config_noproxy": usual["no_proxy"],
        "YARN_HTTP_PROXY": url,
        "YARN_HTTPS_PROXY": url,
        "CARGO_HTTP_PROXY": url,
    }
    if context.attended:
        # These tools would give up long before a person has answered.
        seconds = int(context.settings.approvals.timeout) + CONNECT_SECONDS
        timeouts = ("PIP_TIMEOUT", "UV_HTTP_TIMEOUT", "UV_HTTP_CONNECT_TIMEOUT", "CARGO_HTTP_TIMEOUT")
        environment |= dict.fromkeys(timeouts, str(seconds))
        environment["npm_config_fetch_timeout"] = str(seconds * 1000)
    return environment
