"""The package's public face: its exports, and `python -m proxy`."""

import runpy

import pytest

import proxy


def test_each_exported_name_exists():
    assert "__version__" in proxy.__all__
    assert [name for name in proxy.__all__ if not hasattr(proxy, name)] == []


def test_running_the_package_gives_its_version(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["proxy", "--version"])
    with pytest.raises(SystemExit) as raised:
        runpy.run_module("proxy", run_name="__main__")
    assert (raised.value.code, capsys.readouterr().out.split()[-1]) == (0, proxy.__version__)
