"""Keys by name, and secrets in files as people save them."""

import base64
import random

import pytest
from click.testing import CliRunner

from proxy.commands.cli import main
from proxy.core.errors import SetupError
from proxy.runtime.settings.guessable import checked_own_key
from proxy.runtime.settings.keys import ApiKey
from proxy.runtime.settings.loading import load_settings

NAMED = {"builds": ApiKey(key=("one",)), "docs": ApiKey(key=("two",))}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="secret"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return save


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        *(
            (text, ("one", "two"))
            for text in ("one,two", "one, two\n", "\ufeffone\r\n\r\ntwo\r\n", "- one\n- two", "[one,two]")
        ),
        ("# ours\none\n#three\n  two  \n", ("one", "two")),
        ("one  # rotated in May\ntwo,\n", ("one", "two")),
        ("a:b,{c},d#e=", ("a:b", "{c}", "d#e=")),
        ("builds: one\r\ndocs: two\r\n", NAMED),
        ("builds:\n  key: one\ndocs: two # new", NAMED),
        ('{"builds":"one","docs":{"key":["two"]}}', NAMED),
    ],
)
def test_a_file_of_keys(saved, text, keys):
    assert load_settings(None, {}, {"api_keys_file": saved(text)}).api_keys == keys


def test_a_variable_takes_names_too_and_a_key_keeps_its_zeros():
    settings = load_settings(None, {"TRUESTREAM_API_KEYS": "{ci: {key: 007, models: 'a, b', admin: yes}}"}, {})
    assert settings.api_keys == {"ci": ApiKey(key=("007",), models=("a", "b"), admin=True)}


def test_each_secret_can_be_in_a_file_and_a_higher_layer_wins(saved, tmp_path):
    file = tmp_path / "c.yaml"
    file.write_text(
        f"api_keys: {{ci: {{key_file: {saved('old' + chr(10) + 'new', 'a')}}}}}\n"
        f"backend_api_key_file: {saved('#general' + chr(10), 'b')}\nmetrics_key_file: {saved('scrape', 'c')}\n"
        f"store: memory\nstore_file: {saved('redis://:pw@valkey' + chr(10), 'd')}\n"
        f"models: {{a: {{}}, b: {{backend_api_key_file: {saved('own', 'e')}}}}}"
    )
    settings = load_settings(file, {}, {})
    assert settings.api_keys["ci"].key == ("old", "new")
    assert [entry.backend_api_key for entry in settings.models.values()] == ["#general", "own"]
    assert (settings.store, settings.metrics_key) == ("redis://:pw@valkey", "scrape")
    assert load_settings(file, {"TRUESTREAM_BACKEND_API_KEY": "higher"}, {}).backend_api_key == "higher"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("# nobody\n", "is empty"),
        ("[]", "is empty"),
        ("builds:\ndocs:\n", "line 1: this name has no key"),
        ("a: s3cret\nb: s3cret", "a and b have the same key"),
        ("a: {key: s3cret, modles: [m]}", "Did you mean models?"),
        ("a: {key: s3cret, max_in_flight: -1}", "a.max_in_flight"),
        ("a:\n  key: s3cret\n  models:\n  # - m", "line 3: a.models: it has no value"),
        ("---\ns3cret", "expected keys with commas"),
        ("a: s3cret é", "a.key: a key is made of visible ASCII"),
        ('"a\\nb": s3cret', "a key's name is made of"),
        ("s3cret s3cret", "expected keys with commas"),
        ("s3cret".encode("utf-16"), "is not in UTF-8"),
    ],
)
def test_a_faulty_file_of_keys_is_named_and_not_quoted(saved, content, message):
    with pytest.raises(SetupError, match="--api-keys-file") as error:
        load_settings(None, {}, {"api_keys_file": saved(content, "keys")})
    assert message in str(error.value)
    assert "s3cret" not in str(error.value).rpartition("/keys")[2]


def test_keys_beside_a_file_of_keys_are_refused(saved):
    with pytest.raises(SetupError, match="exclude each other"):
        load_settings(None, {}, {"api_keys_file": saved("one"), "api_keys": "two"})


@pytest.mark.parametrize(
    ("lines", "line", "cause"),
    [
        (" builds:\n  key_file:/run/s3cret", 2, "put a colon and a space"),
        (" builds:\n  key:s3cret", 2, "put a colon and a space"),
        (" builds: {key:s3cret}", 2, "put a colon and a space after key"),
        (" builds: {key: a1, s3cret}", 2, "not a setting"),
        (" {builds:s3cret}", 2, "no space follows its colon"),
        (" docs:,ops:s3cret", 1, "key is missing"),
        (" - s3cret\n - docs:", 3, "expected a key"),
        (" s3cret:", 2, "has no key"),
        *((f" docs: '{name}'", 2, "nothing has expanded") for name in ("${A_KEY}", "$KEY", "sk-$A_KEY", "$(cat k)")),
        *((f" docs: '{name}'", 2, "nothing has expanded") for name in ("%KEY%", "{{key}}", "$env:KEY")),
        (" - s3cret\n - os.environ/KEY", 3, "nothing has expanded"),
        *(
            (f" ops:\n  key: s3cret\n {field}", 4, "check its indentation")
            for field in ("admin: true", "admin: 1", "models: [qwen]", "max_in_flight: 2", "key_file: k", "port: 80")
        ),
        (" ops: s3cret\n log_level: info", 3, "check its indentation"),
        (" ops:\n  key: s3cret\n is_admin: yes", 4, "this word is no key"),
        (" ops:\n  key: s3cret\n  max_in_flight:", 4, "it has no value"),
        (" docs: /run/secrets/s3cret", 2, "the path of a file"),
        (" keys.txt", 1, "the path of a file"),
        (" docs: <your-key>", 2, "a placeholder"),
        (" docs: *s3cret", 2, "put quotes around"),
        (" docs: !s3cret", 2, "put quotes around"),
        (" off", 1, "this word is no key"),
        *((text, 1, "it has no value") for text in ("", " null", " # docs: s3cret", " ''", " ' '")),
    ],
)
def test_a_slip_in_the_keys_is_refused_with_its_line_and_no_key(tmp_path, lines, line, cause):
    (file := tmp_path / "c.yaml").write_text(f"api_keys:\n{lines}\n")
    with pytest.raises(SetupError) as error:
        load_settings(file, {}, {})
    message = str(error.value).removeprefix(str(file))
    assert message.startswith(f": line {line}: "), message
    assert cause in message
    assert "s3cret" not in message


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("one  # rotated in May\r\n\t# old\ntwo#2\n", ("one", "two#2")),
        ("one\ntwo // rotated in May", "line 2: a key is made of visible ASCII characters, without spaces"),
        ("one\n\n---\n", "line 3: this is a placeholder"),
        ('"one"', "this key is in quotes"),
        ("DOCS_KEY=\n", "line 1: this is a name whose key is missing"),
    ],
)
def test_a_key_file_has_one_key_on_a_line_and_comments(saved, text, outcome):
    flags = {"api_keys": {"docs": {"key_file": saved(text)}}}
    if isinstance(outcome, tuple):
        assert load_settings(None, {}, flags).api_keys["docs"].key == outcome
    else:
        with pytest.raises(SetupError, match=outcome):
            load_settings(None, {}, flags)


@pytest.mark.parametrize(
    ("text", "environment", "flags", "message"),
    [
        ("api_keys_file:", {}, {}, "line 1: api_keys_file: it has no value"),
        ("", {"TRUESTREAM_API_KEYS": ""}, {}, "TRUESTREAM_API_KEYS: it has no value"),
        ("", {"TRUESTREAM_API_KEYS_FILE": ""}, {}, "TRUESTREAM_API_KEYS_FILE: it has no value"),
        ("", {"TRUESTREAM_API_KEY": "s3cret"}, {}, "Did you mean TRUESTREAM_API_KEYS"),
        ("", {}, {"api_keys_file": ""}, "--api-keys-file: it has no value"),
        ("", {}, {"api_keys": ""}, "--api-keys: it has no value"),
        ("metrics_key: ${SCRAPE}", {}, {}, "nothing has expanded"),
    ],
)
def test_keys_that_were_meant_and_not_given_stop_the_start(tmp_path, text, environment, flags, message):
    (file := tmp_path / "c.yaml").write_text(text)
    with pytest.raises(SetupError, match=message):
        load_settings(file, environment, flags)


def test_no_keys_can_be_asked_for_and_an_empty_source_beside_keys_is_harmless(tmp_path):
    (file := tmp_path / "c.yaml").write_text("api_keys:\napi_keys_file: null")
    assert load_settings(file, {"TRUESTREAM_API_KEYS": "one"}, {}).api_keys == ("one",)
    assert load_settings(None, {"TRUESTREAM_API_KEYS": "[]", "TRUESTREAM_API_KEY": "a client's"}, {}).api_keys == ()


def test_a_name_may_be_that_of_a_setting_where_it_cannot_be_one():
    keys = load_settings(None, {}, {"api_keys": "{admin: one, backend: two, model: {key: three}}"}).api_keys
    assert {name: each.key for name, each in keys.items()} == {
        "admin": ("one",),
        "backend": ("two",),
        "model": ("three",),
    }


def test_keys_as_generators_make_them_are_no_slips():
    made = [random.Random(seed).randbytes(24 + seed % 9) for seed in range(5000)]
    keys = [
        code(each).decode() for each in made for code in (base64.b64encode, base64.urlsafe_b64encode, base64.b32encode)
    ]
    keys += ["x7Qp:9fK$2mZr41", "$2b$12$Kix9", "user:pa$$word", "sk-no-key-required", "007"]
    assert list(map(checked_own_key, keys)) == keys


@pytest.mark.parametrize("arguments", [["--api-keys", "one,", "s3cret"], ["--api-keys-file", "s3cret"]])
def test_a_key_in_the_wrong_place_of_a_command_is_not_printed(arguments):
    result = CliRunner().invoke(main, ["serve", *arguments])
    assert result.exit_code
    assert "Error: " in result.output
    assert "s3cret" not in result.output
