"""Tests that run at the same time do not get the same port."""

from tests.support.tools import free_port


def test_no_port_is_given_twice_and_each_worker_has_its_own(monkeypatch):
    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", "2")
    for worker in (0, 1):
        monkeypatch.setenv("PYTEST_XDIST_WORKER", f"gw{worker}")
        ports = {free_port() for _ in range(300)}
        assert (len(ports), {port % 2 for port in ports}) == (300, {worker})
        assert max(ports) < 32768  # where Linux begins to hand them out
