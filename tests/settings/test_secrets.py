"""Keys by name, and secrets in files as people save them."""

import pytest

from proxy.core.errors import SetupError
from proxy.settings.keys import ApiKey
from proxy.settings.loading import load_settings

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
        ("builds:\ndocs:\n", "builds has no key"),
        ("a: s3cret\nb: s3cret", "a and b have the same key"),
        ("a: {key: s3cret, modles: [m]}", "Did you mean models?"),
        ("a: {key: s3cret, max_in_flight: -1}", "a.max_in_flight"),
        ("a:\n  key: s3cret\n  models:\n  # - m", "a.models is empty"),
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
