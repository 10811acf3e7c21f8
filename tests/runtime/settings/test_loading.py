import codecs

import msgspec
import pytest
import yaml
from click.testing import CliRunner

from proxy.commands.cli import main
from proxy.core.errors import SetupError
from proxy.core.reading import is_deeper_than
from proxy.runtime.settings import Settings
from proxy.runtime.settings.loading import load_settings
from tests.support.tools import ROOT

BACKEND = ("--backend", "http://backend.invalid")  # the gateway stops before it would ask


@pytest.fixture
def load(tmp_path):
    def from_text(text, environment=None, **flags):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(tmp_path / "c.yaml", environment or {}, flags)

    return from_text


def test_the_example_shows_every_setting_with_its_default():
    example = ROOT / "config" / "example.yaml"
    assert yaml.safe_load(example.read_bytes()) == msgspec.json.decode(msgspec.json.encode(Settings()))
    assert load_settings(example, {}, {}) == Settings()


def test_a_flag_beats_a_variable_which_beats_the_file(load):
    environment = {"TRUESTREAM_PORT": "2", "TRUESTREAM_SLOTS": "2", "TRUESTREAM_HOST": "", "TRUESTREAM_OTHER": "x"}
    settings = load("port: 1\nslots: 1\nhost: '::1'", environment, port="3")
    assert (settings.port, settings.slots, settings.host) == (3, 2, "::1")


def test_backend_and_model_override_each_other_across_layers(load):
    assert load("backend: http://localhost:1", model="m.gguf") == Settings(model="m.gguf")
    assert load("model: m.gguf", {"TRUESTREAM_BACKEND": "http://localhost:1/v1"}) == Settings(
        backend="http://localhost:1"
    )


@pytest.mark.parametrize("value", ["[--threads, 4, --alias, a b]", "--threads 4 --alias 'a b'"])
def test_engine_arguments_are_a_list_or_a_line(load, value):
    assert load(f"engine_args: {value}").engine_args == ("--threads", "4", "--alias", "a b")


@pytest.mark.parametrize(
    ("given", "read"),
    [("Memory", "memory"), ("off", "off"), ("false", "off"), ("'rediss://:a%2F@h:1/2 '", "rediss://:a%2F@h:1/2")],
)
def test_the_store_is_a_word_or_a_url(load, given, read):
    assert load(f"store: {given}").store == read


def test_engine_arguments_are_taken_as_typed(load):
    assert load("engine_args: [-fa, off, --seed, 010]").engine_args == ("-fa", "off", "--seed", "010")


def test_a_models_own_settings_beat_those_for_all(load):
    text = """
    relay: always
    probe: off
    models:
      a:
        relay: never
        doubled_first_token: true
        backends: http://one/v1, http://two
        backend_api_key_variable: KEY_OF_A
        defaults: {temperature: 0.6, stop: [1], chat_template_kwargs: {enable_thinking: False, style: terse}}
        aliases: [b]
      c:
    """
    models = load(text, {"KEY_OF_A": "k\n"}).models
    assert (models["c"].relay, models["c"].probe, models["c"].backend_api_key) == ("always", False, None)
    a = models["a"]
    assert (a.relay, a.probe, a.doubled_first_token, a.backend_api_key) == ("never", False, "yes", "k")
    assert (a.backends, a.aliases) == (("http://one", "http://two"), {"b": {}})
    kwargs = {"enable_thinking": False, "style": "terse"}
    assert a.defaults == {"temperature": 0.6, "stop": ["1"], "chat_template_kwargs": kwargs}
    assert load("", {"TRUESTREAM_MODELS": '{"c": {"relay": "always", "probe": false}}'}).models == {"c": models["c"]}


@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF8 + b"port: 8000\r\n", "port: '8000'".encode("utf-16")])
def test_files_as_editors_save_them(load, data):
    assert load(data) == Settings()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot: 1", "prot is not a setting. Did you mean port?"),
        ("port: many", "port ('many'): Expected `int`"),
        ("port: 70000", "port ('70000'): Expected `int` <= 65535"),
        ("port: yes", "port ('yes'): Expected `int`"),
        ("device: gpu", "device ('gpu'): expected one of auto, cuda, cpu"),
        ("device: [cpu]", "device (['cpu']): expected one of"),
        ("engine_args: --api-key secret --alias 'open", "engine_args: No closing quotation"),
        ("backend: localhost:8080", "backend: expected a URL such as"),
        ("backend: http://user:secret@localhost", "backend: give the key as backend_api_key"),
        ("backend: http://localhost:1\nmodel: m", "model exclude each other"),
        ("models: {a: {dialekt: x}}", "models.a: dialekt is not a setting. Did you mean dialect?"),
        ("models: {a: {relay: maybe}}", "models.a.relay ('maybe'): expected one of auto, always, never"),
        ("models: {a: {backends: [http://u:secret@h]}}", "models.a.backends: give the key as"),
        ("models: {a: {aliases: {b: c}}}", "models.a.aliases ({'b': 'c'}): Expected `object`"),
        ("models: [a]", "models: expected lines of the form"),
        ("api_keys: secret,,x", "api_keys: a key is made of visible ASCII"),
        ("store: postgres://u:secret@h/db", "store: expected memory, off, or a URL"),
        ("store: redis://:secret/1@h", "with the password escaped"),
        ("store: redis://u:1?secret@h", "with the password escaped"),
        ("store: [redis://:secret@h]", "store: Expected `str`"),
        ("cors_origins: example.org", "expected * or an origin"),
        ("silence_timeout: 0", "Expected `float` > 0"),
        ("port: 1\nport: 2", "line 2: port is given twice"),
        ("port: 1\n\thost: x", "line 2: "),
        ("- port", "expected lines of the form"),
        (b"model: caf\xe9", "not YAML in UTF-8"),
    ],
)
def test_a_wrong_key_or_value_is_named(load, text, message):
    with pytest.raises(SetupError, match=r"c\.yaml") as error:
        load(text)
    assert message in str(error.value)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["--slots", "0"], {}, "Error: --slots ('0'): Expected `int` >= 1"),
        ([], {"TRUESTREAM_ENGINE": "vllm"}, "Error: TRUESTREAM_ENGINE ('vllm'): expected one of"),
        ([*BACKEND, "--dialect", "klingon"], {}, "Error: dialect ('klingon'): expected one of"),
        ([*BACKEND, "--chat-template", "missing.jinja"], {}, "Error: chat_template: missing.jinja: No such file"),
        ([*BACKEND, "--models", "a: {defaults: {top_p: 2}}"], {}, "Error: models.a: top_p: Expected"),
        ([*BACKEND, "--models", "a: {defaults: {stream: true}}"], {}, "Error: models.a: stream: Only sampling"),
        ([*BACKEND, "--models", "{a: {aliases: [b]}, b: {}}"], {}, "Error: models.b: the name b is given twice"),
        (["--models", "a: {backend_api_key_variable: UNSET}"], {}, "models.a.backend_api_key_variable: the variable"),
        (["-c", "missing.yaml"], {}, "Error: missing.yaml: No such file"),
    ],
)
def test_the_command_names_the_source_of_a_wrong_value(arguments, environment, message):
    result = CliRunner().invoke(main, ["serve", *arguments], env=environment)
    assert (result.exit_code, message in result.output) == (1, True), result.output


@pytest.mark.parametrize(
    ("value", "depth"), [("a", 0), ([], 1), ({"a": 1}, 1), ([1, {}], 2), ({"a": [[None], "b"]}, 3)]
)
def test_depth_counts_objects_and_arrays(value, depth):
    assert [is_deeper_than(levels, value) for levels in range(5)] == [levels < depth for levels in range(5)]
