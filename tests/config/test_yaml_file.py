import random
from pathlib import Path
from typing import Annotated, Literal

import pytest
import yaml
from msgspec import Meta, Struct

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.yaml_file import YamlFile, read_yaml


class Manifest(Struct):
    events: tuple[str, ...]
    version: str = ""
    durable: bool = False
    mode: Literal["off", "fail_closed"] = "fail_closed"
    retries: Annotated[int, Meta(ge=0, le=9)] = 3
    timeout: float | None = None


def manifest(text):
    return YamlFile(Path("HOOK.yaml"), text).convert(Manifest)


@pytest.mark.parametrize(
    ("line", "field", "expected"),
    [
        ("version: 1.10", "version", "1.10"),
        ("version: 0123", "version", "0123"),
        ("version: no", "version", "no"),
        ("version: 12:30", "version", "12:30"),
        ("version: 2026-01-02", "version", "2026-01-02"),
        ("durable: 'Yes'", "durable", True),
        ("Durable: 1", "durable", True),
        ("mode: off", "mode", "off"),
        ("mode: Fail-Closed", "mode", "fail_closed"),
        ("retries: '5'", "retries", 5),
        ("retries: 08", "retries", 8),
        ("retries: 5.0", "retries", 5),
        ("retries:", "retries", 3),
        ("retries: ''", "retries", 3),
        ("timeout: 1e1", "timeout", 10.0),
    ],
)
def test_values_are_read_as_people_write_them(line, field, expected):
    assert getattr(manifest(f"events: [a]\n{line}\n"), field) == expected


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("agent:end", ("agent:end",)),
        ("a:b, c:*", ("a:b", "c:*")),
        ("rm {a,b}", ("rm {a,b}",)),
        pytest.param("a" + ", " * 99 + "+", ("a" + ", " * 99 + "+",), id="commas"),
    ],
)
def test_one_value_stands_for_a_list(written, expected):
    assert manifest(f"events: {written}").events == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "events: [a]\nretries: 10",
            ':2: retries must be a whole number (at least 0 and at most 9), not "10"',
        ),
        ("events: [a]\nretries: true", ":2: retries must be a whole number"),
        ("events: [a]\ntimeout: .nan", ":2: timeout must be a number"),
        ("events: [a]\n\nmode: loud", ':3: mode must be one of off, fail_closed, not "loud"'),
        ("events:\n  - a\n  - b: c", ":3: events[1] must be text, not a section"),
        ("version: 1", ":1: events is missing"),
        ("events:\n\t- a", ":2: YAML forbids tabs"),
        ("events: [a]\nx: 1\nevents: [b]", ':3: "events" is already on line 1'),
        ("events: [a]\nEvents: [b]", ":2: Events is written twice"),
        ("x: 1\nevents: [a\ny: 2\nz: 3\n", ":2: this is not valid YAML"),
        ("x: 1\nversion: 'open\ny: 2\n", ":2: this is not valid YAML"),
        ("events: [a]\n---\nx: 1", ":3: a second document"),
        ("events:a", ":1: expected `key: value`"),
        ("x: 1\nevents: *end", ":2: a bare * starts an alias"),
        ("events: &a [*a]", ":1: a bare * starts an alias"),
        ("events: !!python/name:os.getcwd ''", ":1: a bare ! starts a YAML tag"),
        ("x: 1\ny: \x07", ":2: there is a control character"),
        pytest.param("x:\n " + "- " * 100_000, ":2: nested deeper than the limit", id="nesting"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            ":6: with aliases written out",
            id="aliases",
        ),
    ],
)
def test_an_error_names_file_line_and_cause(text, message):
    with pytest.raises(ConfigError) as refusal:
        manifest(text)
    assert "HOOK.yaml" + message in str(refusal.value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a: 1\nb: é\n".encode("latin-1"), ":2: this is not UTF-8"),
        ("a: 1\n".encode("utf-16"), ":1: this is not UTF-8"),
        (b"#" * (2 << 20), "larger than the limit"),
    ],
    ids=["latin-1", "utf-16", "large"],
)
def test_a_file_that_is_not_small_utf8_is_refused(tmp_path, data, message):
    (tmp_path / "a.yaml").write_bytes(data)
    with pytest.raises(ConfigError, match=message):
        read_yaml(tmp_path / "a.yaml")


def test_anchors_merge_and_a_sections_own_keys_win():
    text = "base: &base {a: 1, b: 2}\nmine:\n  b: 3\n  <<: *base\n"
    assert YamlFile(Path("f"), text).data == yaml.safe_load(text)


def test_random_documents_read_back_and_damaged_ones_fail_cleanly():
    chance = random.Random(1)

    def value(depth):
        if depth > 2 or chance.random() < 0.4:
            return chance.choice([None, True, 0, -7, 1.5, "", "off", "007", "a: b", "é\n中", "*"])
        items = [value(depth + 1) for _ in range(chance.randrange(4))]
        return items if chance.random() < 0.5 else {f"k{at}": item for at, item in enumerate(items)}

    for _ in range(300):
        document = {"events": value(0), "retries": value(2), "timeout": value(2)}
        text = yaml.safe_dump(document, default_flow_style=chance.choice([False, None]))
        assert YamlFile(Path("f"), text).data == document
        at = chance.randrange(len(text))
        try:
            manifest(text[:at] + chance.choice("\t[]{}:&*!|'\"%@-? \n") + text[at + 1 :])
        except ConfigError as error:
            assert str(error).startswith("HOOK.yaml:")
