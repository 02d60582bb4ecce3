"""The providers that speak and transcribe, and the text and audio that pass through them."""

import json
import os
import random
import re
import subprocess
from types import SimpleNamespace

import pytest

from hermes_gateway.agent.forgotten_speech import with_forgotten_speech
from hermes_gateway.agent.history import NOTED
from hermes_gateway.cli.common.speech_readiness import missing_for_speech
from hermes_gateway.markdown.spoken import to_prose
from hermes_gateway.models.base import Function, Message, ModelError, ToolCall
from hermes_gateway.models.speech.audio import format_of, measure
from hermes_gateway.models.speech.pieces import split_for_speech
from hermes_gateway.models.speech.synthesis import choose_speaker
from hermes_gateway.models.transcribe import build_transcriber
from hermes_gateway.system.net import open_session
from hermes_gateway.tools import speech_files
from hermes_gateway.tools.policy.configured_files import obeyed_files
from tests.voice.conftest import KEY, MP3, ogg

SHELL_TEXT = "-v $(touch marker) `touch marker`; 'a' \"b\" {output_path} 你好"


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def with_command(section, command, more=""):
    entry = f"    mine:\n      command: >-\n        {command}\n      {more}"
    return f"{section}:\n  provider: Mine\n  providers:\n{entry}"


@pytest.mark.parametrize(
    ("markdown", "prose"),
    [
        ("# Plan\n\n1. Buy *milk*\n2. Call `mum`!\n\n- [x] done", "Plan.\n1. Buy milk.\n2. Call mum!\ndone."),
        ("See https://www.example.org/a?b=1, or [this](https://a.b/c).", "See example.org, or this."),
        ("| City | °C |\n|--|--|\n| **Oslo** | -3 |", "City, °C.\nOslo, -3."),
        ("> 你好。\n\n---\n![a cat](https://a.b/c.png) 🎉", "你好。\na cat."),
        ("请看https://a.example/x然后回复。", "请看a.example然后回复。"),
        ("2 * 3 < 7 & snake_case", "2 * 3 < 7 & snake_case."),
        ("```py\nprint(1)\n```\n👍", ""),
    ],
)
def test_markdown_is_spoken_as_prose(markdown, prose):
    assert to_prose(markdown) == prose


def test_pieces_fit_and_lose_no_word():
    rng = random.Random(1)
    for _ in range(300):
        text = "".join(
            rng.choices(["word", " ", ". ", "\n", "字", "。", "𠮷", "x" * 50], k=rng.randrange(80))
        )
        pieces = split_for_speech(text, limit := rng.randrange(4, 120))
        assert all(0 < len(piece.encode()) <= limit for piece in pieces)
        assert "".join("".join(pieces).split()) == "".join(text.split())
    assert split_for_speech("One two three. Four five six.", 22) == ["One two three.", "Four five six."]


def test_damaged_audio_is_measured_or_refused():
    whole, rng = ogg(seconds=40), random.Random(2)
    assert (measure(whole).seconds, len(measure(whole).waveform)) == (40, 256)
    assert [measure(each) for each in (b"", MP3, ogg(seconds=0))] == [None] * 3
    for _ in range(300):
        audio = bytearray(whole[: rng.randrange(1, 5000)])
        audio[rng.randrange(min(len(audio), 200))] = rng.randrange(256)
        recording = measure(bytes(audio))
        assert recording is None or (recording.seconds > 0 and 0 < len(recording.waveform) <= 256)


async def test_a_long_text_is_sent_in_parts_and_joined(settings_of, service):
    config = f"tts: {{speed: 9, openai: {{base_url: '{service.url}', api_key: {KEY}, voice: nova}}}}"
    audio = await choose_speaker(settings_of(config)).speak("A sentence. " * 500)
    assert (format_of(audio), audio.count(b"A sentence.")) == ("mp3", 500)
    assert [(each["voice"], each["speed"]) for each in service.requests] == [("nova", 4)] * 2


async def test_openais_keys_go_to_no_other_server(settings_of, service):
    config = f"tts: {{provider: openai, openai: {{base_url: '{service.url}'}}}}"
    settings = settings_of(config, VOICE_TOOLS_OPENAI_KEY=KEY, OPENAI_API_KEY=KEY)
    with pytest.raises(ModelError, match=r"401: Incorrect API key.*tts\.openai"):
        await choose_speaker(settings).speak("Hello")


async def test_elevenlabs_speaks_and_explains_its_refusals(settings_of, service):
    config = f"tts: {{provider: ElevenLabs, elevenlabs: {{base_url: '{service.url}', voice_id: abc}}}}"
    assert await choose_speaker(settings_of(config, ELEVENLABS_API_KEY=KEY)).speak("Hello") == ogg("Hello")
    assert service.requests == [{"text": "Hello", "model_id": "eleven_multilingual_v2", "voice": "abc"}]
    with pytest.raises(ModelError, match="Invalid API key"):
        await choose_speaker(settings_of(config, ELEVENLABS_API_KEY="wrong")).speak("Hello")
    with pytest.raises(ModelError, match="Put ELEVENLABS_API_KEY="):
        await choose_speaker(settings_of(config)).speak("Hello")


async def test_edge_runs_as_a_program(settings_of, tmp_path):
    script = '{ printf "ID3 %s %s " "$2" "$3"; /bin/cat "${1#--file=}"; } > "${4#--write-media=}"'
    program(tmp_path / "bin/edge-tts", script)
    speaker = choose_speaker(settings_of("tts: {edge: {voice: de-DE-KatjaNeural, speed: 0.9}}"))
    assert (
        await speaker.speak(SHELL_TEXT)
    ).decode() == f"ID3 --voice=de-DE-KatjaNeural --rate=-10% {SHELL_TEXT}"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "No voice is set up"),
        ("tts: edge\nvoice: true", "No voice is set up"),
        (
            "tts: {provider: edge, piper: {voice: a}}\nvoice: {record_key: ctrl+b}",
            "edge-tts is not installed",
        ),
        ("tts: {provider: neutts}", "neutts is not supported"),
    ],
)
def test_a_missing_voice_gives_cause_and_cure(settings_of, config, cause):
    with pytest.raises(ModelError, match=rf"{cause}.*pip install.*tts\.provider"):
        choose_speaker(settings_of(config))


def test_the_doctor_names_only_what_is_missing_and_in_use(settings_of):
    assert list(missing_for_speech(settings_of("tts: {provider: edge}"))) == []
    config = "tts: {provider: edge}\nvoice: {auto_tts: yes}\nstt: {provider: local}"
    hearing, speaking = missing_for_speech(settings_of(config))
    assert "'.[whisper]'" in hearing
    assert "'.[edge-tts]'" in speaking


async def test_a_command_gets_the_text_as_text_and_no_secret(settings_of, tmp_path):
    command = """{ printf ID3%s%s {voice} "$SERVICE_TOKEN"; /bin/cat - "{input_path}"; } > '{output_path}'"""
    settings = settings_of(with_command("tts", command, "voice: a b;c"), SERVICE_TOKEN=KEY)
    assert (await choose_speaker(settings).speak(SHELL_TEXT)).decode() == f"ID3a b;c{SHELL_TEXT * 2}"
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("no-such-program {input_path}", "status 127: .*not found"),
        ("echo hello", "wrote no audio"),
        ("echo hello > {output_path}", "is not Ogg, MP3"),
        ("/bin/sleep 60", "did not finish within 0.5 s"),
    ],
)
async def test_a_failing_command_gives_its_cause(settings_of, command, cause):
    settings = settings_of(with_command("tts", command, "timeout: 0.5" if "sleep" in command else ""))
    with pytest.raises(ModelError, match=cause):
        await choose_speaker(settings).speak("Hello")


def test_the_model_cannot_change_a_speech_script_unasked(settings_of, tmp_path):
    config = with_command("tts", "sh workspace/say.sh {input_path}")
    settings = settings_of(config, HERMES_LOCAL_STT_COMMAND="python3 workspace/hear.py {input_path}")
    obeyed = set(obeyed_files(settings, "/nowhere"))
    assert {f"{tmp_path}/workspace/say.sh", f"{tmp_path}/workspace/hear.py"} <= obeyed


def test_a_summary_within_the_turn_brings_back_no_old_speech():
    def spoke(path):
        call, made = ToolCall("1", Function("text_to_speech", "{}")), {"file_path": path, "media_tag": path}
        return [Message("assistant", None, (call,)), Message("tool", json.dumps(made), tool_call_id="1")]

    messages = [*spoke("/old.ogg"), Message("user", "A summary."), NOTED, *spoke("/new.ogg")]
    session = SimpleNamespace(messages=messages, row=SimpleNamespace(next_seq=90))
    answer = with_forgotten_speech(
        SimpleNamespace(session=session, first_seq=50), Message("assistant", "Here.")
    )
    assert answer.content == "Here.\n\n/new.ogg"


def test_kept_speech_is_bounded(settings_of, tmp_path, monkeypatch):
    monkeypatch.setattr(speech_files, "MAX_KEPT_BYTES", 25)
    settings = settings_of()
    paths = [speech_files.keep(MP3, "mp3", settings)]
    (theirs := tmp_path / "audio_cache/tts_20260101.mp3").write_bytes(bytes(100))
    paths += [speech_files.keep(MP3, "mp3", settings) for _ in range(3)]
    assert sorted(map(str, theirs.parent.iterdir())) == [*paths[2:], str(theirs)]


async def test_a_command_transcribes_into_a_file_or_prints(settings_of, tmp_path):
    (note := tmp_path / "a $(b).oga").write_bytes(b"Hello")
    command = "{ echo {language} {model}; /bin/cat {input_path}; } > {output_dir}/words.txt; echo noise"
    config = "stt: {provider: local_command, local: {model: small, language: pt-BR}}"
    settings = settings_of(config, HERMES_LOCAL_STT_COMMAND=command)
    assert await build_transcriber(settings, None).transcribe(note) == "pt small\nHello"
    settings = settings_of(with_command("stt", "/bin/cat {input_path}"), GROQ_API_KEY=KEY)
    assert await build_transcriber(settings, None).transcribe(note) == "Hello"
    with pytest.raises(ModelError, match="put HERMES_LOCAL_STT_COMMAND="):
        build_transcriber(settings_of(config), None)


async def test_whisper_that_is_missing_gives_the_cure_and_no_service_stands_in(settings_of, tmp_path):
    settings = settings_of("stt: {provider: local}", GROQ_API_KEY=KEY)
    with pytest.raises(ModelError, match=r"not installed.*\[whisper\].*stt\.provider groq"):
        await build_transcriber(settings, None).transcribe(tmp_path / "note.ogg")


@pytest.mark.parametrize(
    ("config", "key_variable"),
    [
        ("stt: {provider: Local}\nproviders: {local: {base_url: 'URL', api_key: KEY}}", ""),
        ("stt: {local: {model: base}, openai: {base_url: 'URL', api_key: KEY}}", ""),
        ("stt: {provider: openai, base_url: 'URL', api_key: KEY, providers: {openai: {model: a}}}", ""),
        ("stt: {base_url: 'URL', api_key: KEY, local: false, providers: [a]}\ntts: {edge: a, speed: 0}", ""),
        ("stt: {local: {model: base}}", "VOICE_TOOLS_OPENAI_KEY"),
        ("stt: {provider: openai}", "OPENAI_API_KEY"),
    ],
)
async def test_older_homes_keep_their_transcription_server(
    settings_of, tmp_path, model, config, key_variable
):
    (note := tmp_path / "note.ogg").write_text("Hello")
    variables = {key_variable: model.api_key, "STT_OPENAI_BASE_URL": model.base_url} if key_variable else {}
    settings = settings_of(config.replace("URL", model.base_url).replace("KEY", model.api_key), **variables)
    async with open_session() as http:
        transcriber = build_transcriber(settings, http)
        assert str(transcriber._transport.host) in model.base_url
        assert await transcriber.transcribe(note) == "Hello"


@pytest.mark.real
async def test_espeak_becomes_a_voice_message_of_the_right_length(settings_of, tmp_path):
    config = with_command("tts", "espeak-ng -f {input_path} -w {output_path}", "output_format: wav")
    speaker = choose_speaker(settings_of(config, PATH=os.environ["PATH"]))
    audio = await speaker.speak("Good morning. The weather is fine. Take a coat all the same.")
    (tmp_path / "a.opus").write_bytes(audio)
    report = subprocess.run(["opusinfo", tmp_path / "a.opus"], capture_output=True, text=True, check=True)
    seconds = float(re.search(r"Playback length: 0m:([\d.]+)s", report.stdout)[1])
    assert measure(audio).seconds == pytest.approx(seconds, abs=0.002)
    assert min(measure(audio).waveform) < 64, "the pauses show"
