import pytest

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.model import ServiceSettings
from hermes_gateway.models.base import Message, ModelError, Request, ToolSchema
from hermes_gateway.models.clients.offline import OfflineModel
from hermes_gateway.models.embeddings.client import build_embedder
from hermes_gateway.models.factory import build_model
from hermes_gateway.models.limits import ModelLimits
from hermes_gateway.models.providers import Provider
from hermes_gateway.models.resolve import Resolver
from hermes_gateway.models.transcribe import build_transcriber
from hermes_gateway.testing.model import MockModel

HI = Request("", [Message("user", "hi")])
KEYS = {
    "OPENROUTER_API_KEY": "router",
    "OPENAI_API_KEY": "oa",
    "ANTHROPIC_API_KEY": "an",
    "ACME_API_KEY": "ac",
}
ROUTER, OPENAI, ANTHROPIC = (
    "https://openrouter.ai/api/v1",
    "https://api.openai.com/v1",
    "https://api.anthropic.com",
)
LOCAL = "http://127.0.0.1:9/v1"


@pytest.mark.parametrize(
    ("config", "env", "name", "expected"),
    [
        ("", KEYS, "", ("openrouter/auto", ROUTER, "router")),
        ("", {"OPENAI_API_KEY": "oa"}, "", ("gpt-5.5", OPENAI, "oa")),
        ("model: anthropic/claude-opus-4.6", KEYS, "", ("anthropic/claude-opus-4.6", ROUTER, "router")),
        (
            "model: anthropic/claude-opus-4.6",
            {"ANTHROPIC_API_KEY": "an"},
            "",
            ("claude-opus-4-6", ANTHROPIC, "an"),
        ),
        (
            f"model: {{default: m, provider: Anthropic, base_url: '{ROUTER}'}}",
            KEYS,
            "",
            ("m", ANTHROPIC, "an"),
        ),
        (f"model: {{default: m, base_url: '{OPENAI}/'}}", KEYS, "", ("m", OPENAI, "oa")),
        (
            f"model: {{default: m, base_url: '{OPENAI}'}}",
            KEYS | {"CUSTOM_BASE_URL": LOCAL},
            "",
            ("m", LOCAL, ""),
        ),
        (f"model: {{default: m, provider: openai, base_url: '{LOCAL}'}}", KEYS, "", ("m", LOCAL, "")),
        (
            "model: {default: m, base_url: 'https://a.acme.test'}",
            KEYS,
            "",
            ("m", "https://a.acme.test", "ac"),
        ),
        (
            "model: {default: m, base_url: 'https://a.openai.test'}",
            KEYS,
            "",
            ("m", "https://a.openai.test", ""),
        ),
        (f"model: {{base_url: '{LOCAL}', api_key: own}}", KEYS, "openai:gpt-5", ("gpt-5", OPENAI, "oa")),
        (f"model: {{base_url: '{LOCAL}', api_key: own}}", KEYS, "mistral:7b", ("mistral:7b", LOCAL, "own")),
        (
            f"providers: {{lab: {{base_url: '{LOCAL}', key_env: K}}}}",
            {"K": "k"},
            "lab:m:1",
            ("m:1", LOCAL, "k"),
        ),
        (
            f"model: {{default: m, provider: lab, base_url: '{ROUTER}', api_key: routers}}\n"
            f"providers: {{lab: {{base_url: '{LOCAL}'}}}}",
            {},
            "",
            ("m", LOCAL, ""),
        ),
    ],
)
def test_name_url_and_key(settings_of, config, env, name, expected):
    resolver = Resolver(settings_of(config, **env))
    endpoint = resolver.endpoint(resolver.renamed(name))
    assert (endpoint.name, endpoint.base_url, endpoint.api_key) == expected


@pytest.mark.parametrize(
    ("config", "cure"),
    [
        ("model: some-model", "Put OPENROUTER_API_KEY="),
        ("model: {provider: deepseek}", "Put DEEPSEEK_API_KEY="),
        ("model: {default: m, provider: bedrock}", 'no provider "bedrock". Use one of'),
        ("model: {provider: ollama}", "model.default: no model is named"),
        ("model: {default: m, base_url: 'localhost:8080'}", "model.base_url: this is not a URL"),
        (f"model: {{default: m, base_url: '{LOCAL}', api_key: '${{UNSET}}'}}", "Put UNSET="),
        (f"model: {{default: m, base_url: '{LOCAL}', api_key: “abc”}}", "Copy it again"),
        (f"model: {{default: m, base_url: '{LOCAL}', api_mode: bedrock_converse}}", "is not supported"),
        (
            "model: ollama:llama3\nfallback_model: {provider: xai, model: m}",
            "fallback_model.0.: .* XAI_API_KEY=",
        ),
    ],
)
async def test_a_bad_setting_names_its_cure(settings_of, http, config, cure):
    with pytest.raises(ConfigError, match=cure):
        build_model(settings_of(config), http)


async def test_a_key_meant_for_another_server_does_not_go_to_openai(settings_of, http):
    with pytest.raises(ConfigError, match="OPENAI_BASE_URL is not read"):
        build_model(settings_of(OPENAI_API_KEY="theirs", OPENAI_BASE_URL=LOCAL), http)


async def test_nothing_configured_is_no_model_and_no_transcriber(settings_of, http):
    settings = settings_of("model: {provider: auto}", HF_TOKEN="for-downloads", OPENAI_API_KEY="")
    assert build_model(settings, http) is None
    assert build_transcriber(settings, http) is None


async def test_a_plugin_adds_a_provider_with_or_without_a_client(settings_of, http):
    async with MockModel() as mock:
        settings = settings_of("model: {provider: acme}", ACME_TOKEN=mock.api_key)
        model = build_model(
            settings, http, providers={"acme": Provider(mock.base_url, ("ACME_TOKEN",), "a1")}
        )
        assert (await model.complete(HI)).model == "a1"
    own = OfflineModel()
    assert build_model(settings, http, "m", {"acme": Provider("", client=lambda *_: own)}) is own


async def test_the_fallback_answers_while_the_first_model_rests(settings_of, http):
    async with MockModel() as first, MockModel("anthropic_messages") as second:
        config = first.config() | {"fallback_providers": [second.config()["model"] | {"model": "spare"}]}
        model = build_model(settings_of(config, **first.env()), http)
        first.will_fail(503, times=4)
        assert [(await model.complete(HI)).model for _ in range(2)] == ["spare", "spare"]
        assert len(first.requests) == 4
        model = build_model(settings_of(config, **first.env()), http, limits=ModelLimits(fallback_cooldown=0))
        first.will_fail(503, times=4)
        assert [(await model.complete(HI)).model for _ in range(2)] == ["spare", first.name]
        first.will_fail(401, "First is out")
        second.will_fail(401)
        with pytest.raises(ModelError, match="First is out"):
            await model.complete(HI)


async def test_transcription_and_embeddings(settings_of, http, tmp_path):
    async with MockModel() as mock:
        stt = {"base_url": mock.base_url, "api_key": mock.api_key, "language": "vi"}
        settings = settings_of(mock.config() | {"stt": stt}, **mock.env())
        (tmp_path / "note.oga").write_text("xin chào ")
        assert await build_transcriber(settings, http).transcribe(tmp_path / "note.oga") == "xin chào"
        assert mock.transcriptions == [{"model": "whisper-1", "language": "vi", "file": "audio.ogg"}]
        texts = [f"text {number}" for number in range(70)]
        embedder = build_embedder(settings, http, ServiceSettings(model="e"), "embeddings")
        assert await embedder.embed([*texts, ""]) == list(map(mock.embed, [*texts, " "]))


@pytest.mark.parametrize(
    ("text", "call"),
    [
        ("!ls -l\n\nhook context", ("terminal", '{"command":"ls -l"}')),
        ("!echo {a,b}", ("terminal", '{"command":"echo {a,b}"}')),
        ('!read_file {"path": "a"}\n\n{context}', ("read_file", '{"path": "a"}')),
    ],
)
async def test_the_offline_model_makes_calls_and_reports_results(text, call):
    model, history = OfflineModel(), [Message("user", text)]
    message = (await model.complete(Request("", history, (ToolSchema("read_file", "", {}),)))).message
    assert [(made.function.name, made.function.arguments) for made in message.tool_calls] == [call]
    history += [message, Message("tool", "result", tool_call_id=message.tool_calls[0].id)]
    assert (await model.complete(Request("", history))).message.content == "result"
    assert "not a language model" in (await model.complete(HI)).message.content
