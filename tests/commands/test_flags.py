"""No flag and no variable is dropped in silence."""

import pytest
from click.testing import CliRunner

from proxy.commands import cli
from proxy.runtime.settings import Settings
from proxy.runtime.settings.idle import warnings_about

BACKEND = ("--backend", "http://127.0.0.1:1")


@pytest.fixture
def serve(monkeypatch):
    """Returns the settings that a command line gives, or its complaint."""
    loaded = []
    monkeypatch.setattr("proxy.commands.serve.serve", lambda sources: loaded.append(sources.load()))

    def run(*flags):
        ended = CliRunner().invoke(cli.main, ["serve", *flags])
        return ended.output if ended.exit_code else loaded.pop()

    return run


def test_the_values_of_a_list_add_up(serve):
    lists = ("--api-keys", "one,two", "--api-keys", "three", "--engine-args", "-t 2", "--engine-args", "-fa off")
    settings = serve(*lists, "--cors-origins", "http://a.test", "--cors-origins", "http://b.test", *BACKEND, *BACKEND)
    assert (settings.api_keys, settings.engine_args) == (("one", "two", "three"), ("-t", "2", "-fa", "off"))
    assert settings.cors_origins == ("http://a.test", "http://b.test")
    named = serve("--api-keys", "docs: one", "--api-keys", "ops: two", "--models", "a: {}", "--models", "b: {}")
    assert (list(named.api_keys), list(named.models)) == (["docs", "ops"], ["a", "b"])
    assert "--api-keys" in serve("--api-keys", "{docs: one}", "--api-keys", "two")


@pytest.mark.parametrize("flag", ["--backend", "--model", "--config", "--api-keys-file", "--backend-api-key", "--port"])
def test_two_values_for_one_setting_are_refused_and_not_shown(serve, flag):
    complaint = serve(flag, "first-secret", flag, "second-secret")
    assert (f"{flag} takes one value" in complaint, "secret" in complaint) == (True, False)


def test_recording_all_needs_a_folder(serve):
    assert "record_dir names no folder" in serve(*BACKEND, "--record", "all")


def test_a_setting_that_nothing_reads_and_a_misspelt_variable_get_a_warning():
    variables = ["TRUESTREAM_BACKEND_API_KEYS", "TRUESTREAM_LOGLEVEL", "TRUESTREAM_SERVICE_HOST", "TRUESTREAM_KEY"]
    unread, *misspelt = warnings_about(Settings(backend="http://a", context_size=99, slots=2), variables)
    assert unread.endswith("starts no engine: context_size")
    assert [each.split()[-1] for each in misspelt] == ["TRUESTREAM_BACKEND_API_KEY?", "TRUESTREAM_LOG_LEVEL?"]
    assert list(warnings_about(Settings(context_size=99), ["TRUESTREAM_PORT", "PATH"])) == []
