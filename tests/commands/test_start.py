"""The start of `serve`: where it listens, and how it is stopped before it does."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support import tools
from tests.support.servers import TRUESTREAM, free_port, wait_until

# A network with only loopback, where nothing can reach a gateway that listens on every address.
_ALONE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_ASK_BOTH = """
import urllib.request
from tests.support.servers import gateway

with gateway("--backend", "http://127.0.0.1:1", "--host", "::", ready="/healthz") as server:
    for address in ("127.0.0.1", "[::1]"):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        print(opener.open(f"http://{address}:{server.port}/healthz").status)
"""


@pytest.fixture(scope="module")
def namespaces():
    if subprocess.run(["sh", "-c", '"$@"', "sh", *_ALONE, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make namespaces, or `unshare` or `ip` is missing")


def test_the_unspecified_address_of_ipv6_takes_both_families(namespaces):
    said = subprocess.check_output([*_ALONE, sys.executable, "-c", _ASK_BOTH], cwd=tools.ROOT, text=True)
    assert said.split() == ["200", "200"]


def test_as_the_first_process_it_ends_on_sigterm_while_it_waits_for_a_hub(namespaces, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.settimeout(60)
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        flags = ["--model", "owner/name", "--llama-server", tools.llama_server(), "--port", str(free_port())]
        command = ["unshare", "--map-root-user", "--pid", "--kill-child", *TRUESTREAM, "serve", *flags]
        with subprocess.Popen(command, env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)} | variables) as outer:
            try:
                with hub.accept()[0]:
                    psutil.Process(outer.pid).children()[0].terminate()
                    wait_until(lambda: outer.poll() is not None, 8)
            finally:
                outer.kill()
    assert outer.returncode == 128 + signal.SIGTERM
