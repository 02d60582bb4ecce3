"""Providers as hermes-agent, its setup and its users write them."""

import pytest

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.resolve import Resolver
from hermes_gateway.models.transcribe import build_transcriber
from tests.models.test_clients import CHAT, only

URL = "http://127.0.0.1:9/v1"
LAB = {"name": "m", "base_url": URL, "api_key": "k", "api_mode": "chat_completions"}
CHOSEN = "model: {default: m, provider: 'custom:lab'}\n"


def endpoint_of(settings, name=""):
    resolver = Resolver(settings)
    return resolver.endpoint(resolver.renamed(name))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (CHOSEN + "providers: {lab: {api: URL, key_env: K, transport: openai_chat}}", LAB),
        (CHOSEN + "providers: {Lab: {url: URL, api_key_env: K, api_key: stale}}", LAB),
        (CHOSEN + "providers: {lab: {api: URL, base_url: 'http://old', key_env: UNSET, api_key: k}}", LAB),
        (CHOSEN + "providers: {lab: {baseUrl: URL, apiKeyEnv: K, contextLength: 9}}", {"context_length": 9}),
        (
            CHOSEN + "providers: {lab: {baseUrl: URL, apiKey: k, api: anthropic-messages}}",
            LAB | {"api_mode": "anthropic_messages"},
        ),
        (CHOSEN + "providers: {box: {name: LAB, api: URL, api_key: k, api_mode: Chat_Completions}}", LAB),
        (CHOSEN + "providers: {lab: {api: URL, max_output_tokens: 7, models: [a, b]}}", {"max_tokens": 7}),
        (
            CHOSEN + "providers: {lab: {api: URL, context_length: 5, models: {m: {context_length: 6}, n: }}}",
            {"context_length": 6},
        ),
        (CHOSEN + "providers: {lab: {api: URL, models: [{id: m, contextLength: 6}]}}", {"context_length": 6}),
        (CHOSEN + "providers: {lab: {api: URL, ssl_verify: 'false', rate_limit_delay: 1}}", {"tls": False}),
        ("model: {provider: lab}\nproviders: {lab: {api: URL, api_key: k, defaultModel: m}}", LAB),
        (
            "model: {provider: 'custom:local-(box:9)'}\ncustom_providers:\n"
            "  - {name: 'Local (box:9)', base_url: URL, api: 'http://other', api_key: k, model: m}\n"
            "  - {name: 'Local (box:9)', base_url: URL, model: second}",
            LAB,
        ),
        (
            CHOSEN + "custom_providers: [{name: lab, base_url: URL, api_key: own, key_env: K}]",
            {"api_key": "own"},
        ),
        ("model: 'custom:lab:m'\nproviders: {lab: {api: URL, api_key: k}}", LAB),
        (
            "model: {default: m, provider: custom, base_url: URL/}\n"
            "custom_providers: [{name: x, base_url: URL, api_key: k, extra_headers: {X-Team: 7}}]",
            LAB | {"extra_headers": {"X-Team": "7"}},
        ),
        ("model: {name: m, api_base: URL, api: k, api_mode: '', context_length: 0}", LAB),
        (
            "model: m\nprovider: custom\nbase_url: URL\ncontext_length: 9",
            {"base_url": URL, "context_length": 9},
        ),
        (
            "model: {model: m, base_url: URL, default_headers: {A: old, B: b}, extra_headers: {A: new}}",
            {"extra_headers": {"A": "new", "B": "b"}},
        ),
        (
            "model: {default: m, provider: google, api_key: k,"
            " base_url: 'https://generativelanguage.googleapis.com/v1beta'}",
            {"base_url": "https://generativelanguage.googleapis.com/v1beta/openai"},
        ),
        (
            "model: {default: m, provider: kimi-coding, api_key: k}",
            {"base_url": "https://api.moonshot.ai/v1"},
        ),
        (
            "model: {default: m, provider: kimi-coding, api_key: sk-kimi-1}",
            {"base_url": "https://api.kimi.com/coding", "api_mode": "anthropic_messages"},
        ),
        (
            "model: {default: m, provider: opencode-go, api_key: k, base_url: 'https://opencode.ai/zen/go/v1'}",
            {"base_url": "https://opencode.ai/zen/go/v1"},
        ),
        (
            "model: {default: m, provider: openrouter, api_key: k}\n"
            "providers: {openrouter: {request_timeout_seconds: 9, models: {m: {timeout_seconds: 9}}}}",
            {"base_url": "https://openrouter.ai/api/v1", "api_key": "k"},
        ),
    ],
)
def test_a_spelling_means_what_it_means_in_hermes_agent(settings_of, config, expected):
    settings = settings_of(config.replace("URL", URL), K="k")
    endpoint = endpoint_of(settings)
    assert {field: getattr(endpoint, field) for field in expected} == expected
    assert settings.warnings == ()


@pytest.mark.parametrize(
    ("provider", "url", "variable"),
    [
        ("ollama", "https://ollama.com/v1", "OLLAMA_API_KEY"),
        ("dashscope", "https://dashscope.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY"),
        ("kimi-coding", "https://api.moonshot.cn/v1", "KIMI_API_KEY"),
        ("minimax", "https://api.minimaxi.com/v1", "MINIMAX_API_KEY"),
        ("custom", "https://api.kilo.ai/api/gateway", "KILO_API_KEY"),
        ("openai", "https://api.deepseek.com/v1", ""),
    ],
)
def test_a_url_is_kept_if_it_is_the_vendors_own_or_has_its_key(settings_of, provider, url, variable):
    model = {"default": "m", "provider": provider, "base_url": url, "api_key": "" if variable else "k"}
    endpoint = endpoint_of(settings_of({"model": model}, **{variable or "UNUSED": "k"}))
    assert (endpoint.base_url, endpoint.api_key, endpoint.api_mode) == (url, "k", "chat_completions")


ANTHROPIC, DEEPSEEK = "https://api.anthropic.com", "https://api.deepseek.com/v1"
ROUTER, KILO = "https://openrouter.ai/api/v1", "https://api.kilo.ai/api/gateway"


@pytest.mark.parametrize(
    ("model", "entry", "expected"),
    [
        ({"provider": "anthropic", "base_url": DEEPSEEK, "api_key": "sk-ant-1"}, {}, (ANTHROPIC, "sk-ant-1")),
        (
            {"provider": "anthropic", "base_url": DEEPSEEK, "key_env": "ANTHROPIC_API_KEY"},
            {},
            (ANTHROPIC, "an"),
        ),
        ({"provider": "anthropic", "base_url": ROUTER}, {"api_key": "own"}, (ANTHROPIC, "own")),
        ({"provider": "anthropic", "base_url": DEEPSEEK}, {"api_key": "own"}, (ANTHROPIC, "own")),
        ({"provider": "anthropic", "base_url": ROUTER}, {"request_timeout_seconds": 9}, (ANTHROPIC, "an")),
        ({"provider": "openai", "base_url": ROUTER, "api_key": "sk-or-1"}, {}, (ROUTER, "sk-or-1")),
        ({"provider": "openai", "base_url": KILO, "key_env": "OPENAI_API_KEY"}, {}, (KILO, "reused")),
        ({"provider": "deepseek", "base_url": ANTHROPIC, "api_key": "sk-1"}, {}, (DEEPSEEK, "sk-1")),
        ({"provider": "openai", "base_url": KILO}, {}, (KILO, "kilo")),
        ({"base_url": "https://api.stepfun.com/v1"}, {}, ("https://api.stepfun.com/v1", "step")),
    ],
)
def test_a_key_goes_to_its_own_vendor_when_provider_and_url_disagree(settings_of, model, entry, expected):
    config = {"model": {"default": "m"} | model, "providers": {"anthropic": entry} if entry else {}}
    keys = {"ANTHROPIC": "an", "OPENAI": "reused", "KILO": "kilo", "STEPFUN": "step"}
    endpoint = endpoint_of(settings_of(config, **{f"{name}_API_KEY": key for name, key in keys.items()}))
    assert (endpoint.base_url, endpoint.api_key) == expected


@pytest.mark.parametrize(
    ("provider", "mode"), [("anthropic", "anthropic_messages"), ("openai", "codex_responses")]
)
def test_a_provider_beside_a_resellers_url_chooses_the_api(settings_of, provider, mode):
    model = {"default": "m", "provider": provider, "base_url": "https://opencode.ai/zen/v1"}
    endpoint = endpoint_of(settings_of({"model": model}, OPENCODE_API_KEY="k"))
    assert (endpoint.base_url, endpoint.api_key, endpoint.api_mode) == (model["base_url"], "k", mode)


def test_empty_entries_are_no_fallbacks(settings_of):
    settings = settings_of("fallback_providers: [{}]\nfallback_model: {provider: '', model: ''}")
    assert (settings.fallback_providers, settings.fallback_model, settings.warnings) == ((), (), ())


def test_a_provider_that_is_switched_off_cannot_be_chosen(settings_of):
    with pytest.raises(ConfigError, match="switched off"):
        endpoint_of(settings_of(CHOSEN + f"providers: {{lab: {{api: '{URL}', enabled: false}}}}"))


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        (
            "custom_providers:\n  - base_url: x",
            "config.yaml:2: this provider cannot be used without a `name`",
        ),
        ("model:\n  api_mode: grpc", 'config.yaml:2: there is no api_mode "grpc"'),
        ("auxiliary:\n  compression: {provider: nous, model: m}", "config.yaml:2: the provider nous is not"),
    ],
)
def test_what_cannot_be_used_is_pointed_out_and_stops_nothing(settings_of, config, warning):
    [said] = settings_of(config).warnings
    assert warning in said


def test_the_auxiliary_model_for_summaries_has_its_own_server(settings_of):
    task = {"model": "m", "base_url": URL, "api_key": "k", "extra_body": {"seed": 1}, "timeout": 120}
    settings = settings_of({"model": "main", "auxiliary": {"compression": task}})
    endpoint = endpoint_of(settings, settings.compression.summary_model)
    assert (endpoint.name, endpoint.base_url, endpoint.api_key, endpoint.extra_body) == (
        "m",
        URL,
        "k",
        {"seed": 1},
    )


@pytest.mark.parametrize(
    ("config", "key", "model"),
    [
        ("", "OPENAI_API_KEY", "gpt-transcribe"),
        ("", "MISTRAL_API_KEY", "voxtral-mini-transcribe-latest"),
        ("stt: {provider: openai, openai: {model: whisper-1}}", "VOICE_TOOLS_OPENAI_KEY", "gpt-transcribe"),
        ("stt: {provider: openai, model: gpt-4o-mini-transcribe}", "OPENAI_API_KEY", "gpt-transcribe"),
        ("", "VOICE_TOOLS_OPENAI_KEY", "gpt-transcribe"),
        ("stt: {provider: groq, groq: {model: own}, openai: {model: other}}", "GROQ_API_KEY", "own"),
        (f"stt: {{provider: openai, openai: {{model: whisper-1, base_url: '{URL}'}}}}", "K", "whisper-1"),
    ],
)
async def test_no_retired_model_transcribes(settings_of, http, config, key, model):
    assert build_transcriber(settings_of(config, **{key: "k"}), http).name == model


async def test_hermes_agents_own_transcriber_is_no_service(settings_of, http):
    settings = settings_of("stt: {provider: local, local: {model: base}}", GROQ_API_KEY="k")
    assert build_transcriber(settings, http).is_local


@only(CHAT)
async def test_the_voice_key_is_not_for_another_server_than_openais(settings_of, http, server, tmp_path):
    config = {"stt": {"provider": "openai"}, "providers": {"openai": {"base_url": server.base_url}}}
    settings = settings_of(config, VOICE_TOOLS_OPENAI_KEY=server.api_key)
    (tmp_path / "note.ogg").write_text("hello")
    with pytest.raises(ModelError, match="401"):
        await build_transcriber(settings, http).transcribe(tmp_path / "note.ogg")
