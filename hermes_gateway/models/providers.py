"""The providers that are known by name."""

import ssl
from collections.abc import Callable
from typing import Any

from aiohttp import ClientSession
from msgspec import Struct

from hermes_gateway.models.base import Model
from hermes_gateway.models.key_command import KeyCommand
from hermes_gateway.models.limits import ModelLimits


class Endpoint(Struct, frozen=True):
    """Where and how to call one model."""

    provider: str
    name: str
    base_url: str
    api_key: str = ""
    api_mode: str = "chat_completions"
    max_tokens: int | None = None
    context_length: int = 128_000
    idle_timeout: float = 300
    retries: int = 3
    #: Where the key comes from when it is short-lived. `api_key` is then empty.
    key_command: KeyCommand | None = None
    extra_headers: dict[str, str] = {}
    extra_body: dict[str, Any] = {}
    #: As aiohttp takes it: whether to check the server's certificate, or what to check it against.
    tls: ssl.SSLContext | bool = True
    limits: ModelLimits = ModelLimits()

    async def current_key(self) -> str:
        """Return the key to send. Raises `ModelError` if the key's command fails."""
        return await self.key_command.key() if self.key_command else self.api_key

    def __repr__(self) -> str:
        return f"Endpoint({self.provider}:{self.name})"  # The key must not reach a log.


class Provider(Struct, frozen=True):
    """A service that `model.provider` can name."""

    base_url: str
    #: The variables that may hold its key, which is then required.
    key_envs: tuple[str, ...] = ()
    #: A provider with a default model needs no more configuration than its key.
    default_model: str = ""
    api_mode: str = "chat_completions"
    #: A plugin's own client, for an API that is none of the built-in modes.
    client: Callable[[Endpoint, ClientSession], Model] | None = None


#: Resellers, coding plans and regional hosts, most of which speak several APIs. People put their URLs
#: beside `provider: anthropic` or `provider: openai` to choose the API.
SHARED_HOSTS = {
    "moonshot-cn": Provider(
        "https://api.moonshot.cn/v1", ("KIMI_CN_API_KEY", "MOONSHOT_API_KEY", "KIMI_API_KEY")
    ),
    "moonshot-coding": Provider(
        "https://api.kimi.com/coding", ("KIMI_CODING_API_KEY", "KIMI_API_KEY"), "", "anthropic_messages"
    ),
    "minimax-cn": Provider("https://api.minimaxi.com/anthropic", ("MINIMAX_CN_API_KEY", "MINIMAX_API_KEY")),
    "alibaba-coding-plan": Provider(
        "https://coding-intl.dashscope.aliyuncs.com/v1", ("ALIBABA_CODING_PLAN_API_KEY", "DASHSCOPE_API_KEY")
    ),
    "alibaba-cn": Provider("https://dashscope.aliyuncs.com/compatible-mode/v1", ("DASHSCOPE_API_KEY",)),
    "zai-cn": Provider("https://open.bigmodel.cn/api/paas/v4", ("ZAI_API_KEY", "GLM_API_KEY")),
    "arcee": Provider("https://api.arcee.ai/api/v1", ("ARCEEAI_API_KEY",)),
    "gmi": Provider("https://api.gmi-serving.com/v1", ("GMI_API_KEY",)),
    "kilocode": Provider("https://api.kilo.ai/api/gateway", ("KILOCODE_API_KEY",)),
    "ollama-cloud": Provider("https://ollama.com/v1", ("OLLAMA_API_KEY",)),
    "opencode-zen": Provider("https://opencode.ai/zen/v1", ("OPENCODE_ZEN_API_KEY", "OPENCODE_API_KEY")),
    "opencode-go": Provider("https://opencode.ai/zen/go/v1", ("OPENCODE_GO_API_KEY", "OPENCODE_API_KEY")),
    "stepfun": Provider("https://api.stepfun.ai/step_plan/v1", ("STEPFUN_API_KEY",)),
    "stepfun-cn": Provider("https://api.stepfun.com/step_plan/v1", ("STEPFUN_API_KEY",)),
    "tencent-tokenhub": Provider("https://tokenhub.tencentmaas.com/v1", ("TOKENHUB_API_KEY",)),
    "xiaomi": Provider("https://api.xiaomimimo.com/v1", ("XIAOMI_API_KEY",)),
}
#: `provider: auto` tries them in this order. `x-y` is another host of the vendor `x`.
PROVIDERS = {
    "openrouter": Provider("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "openrouter/auto"),
    "anthropic": Provider(
        "https://api.anthropic.com", ("ANTHROPIC_API_KEY",), "claude-sonnet-5-6", "anthropic_messages"
    ),
    # Its recent models refuse tools with reasoning on Chat Completions.
    "openai": Provider("https://api.openai.com/v1", ("OPENAI_API_KEY",), "gpt-5.5", "codex_responses"),
    "deepseek": Provider("https://api.deepseek.com/v1", ("DEEPSEEK_API_KEY",), "deepseek-flash"),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "gemini-flash-latest",
    ),
    "mistral": Provider("https://api.mistral.ai/v1", ("MISTRAL_API_KEY",), "mistral-large-latest"),
    "groq": Provider("https://api.groq.com/openai/v1", ("GROQ_API_KEY",), "openai/gpt-oss-120b"),
    "xai": Provider("https://api.x.ai/v1", ("XAI_API_KEY",)),
    "together": Provider("https://api.together.xyz/v1", ("TOGETHER_API_KEY",)),
    "fireworks": Provider("https://api.fireworks.ai/inference/v1", ("FIREWORKS_API_KEY",)),
    "huggingface": Provider("https://router.huggingface.co/v1", ("HF_TOKEN",)),
    "nvidia": Provider("https://integrate.api.nvidia.com/v1", ("NVIDIA_API_KEY",)),
    "moonshot": Provider("https://api.moonshot.ai/v1", ("MOONSHOT_API_KEY", "KIMI_API_KEY")),
    "zai": Provider("https://api.z.ai/api/paas/v4", ("ZAI_API_KEY", "GLM_API_KEY", "Z_AI_API_KEY")),
    "alibaba": Provider("https://dashscope-intl.aliyuncs.com/compatible-mode/v1", ("DASHSCOPE_API_KEY",)),
    "minimax": Provider("https://api.minimax.io/anthropic", ("MINIMAX_API_KEY",)),
    **SHARED_HOSTS,
    "ollama": Provider("http://127.0.0.1:11434/v1"),
    "lmstudio": Provider("http://127.0.0.1:1234/v1"),
    "llamacpp": Provider("http://127.0.0.1:8080/v1"),
    "vllm": Provider("http://127.0.0.1:8000/v1"),
}

_OTHER_NAMES = {
    "alibaba": "dashscope",
    "alibaba-coding-plan": "alibaba-coding",
    "anthropic": "claude",
    "arcee": "arcee-ai arceeai",
    "gemini": "google google-gemini google-ai-studio",
    "gmi": "gmi-cloud gmicloud",
    "huggingface": "hf hugging-face huggingface-hub",
    "kilocode": "kilo kilo-code kilo-gateway",
    "llamacpp": "llama.cpp llama-cpp",
    "lmstudio": "lm-studio",
    "minimax-cn": "minimax-china",
    "moonshot": "kimi kimi-coding kimi-for-coding",
    "moonshot-cn": "kimi-cn kimi-coding-cn",
    "openai": "openai-api",
    "opencode-go": "go opencode-go-sub",
    "opencode-zen": "opencode zen",
    "stepfun": "step stepfun-coding-plan",
    "tencent-tokenhub": "tencent tokenhub tencent-cloud tencentmaas",
    "xai": "grok x-ai x.ai",
    "xiaomi": "mimo xiaomi-mimo",
    "zai": "glm z-ai z.ai zhipu",
}
ALIASES = {alias: name for name, aliases in _OTHER_NAMES.items() for alias in aliases.split()}
