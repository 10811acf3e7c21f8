"""The ways from a client to one backend, and what each of them uses."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.support.servers import TRUESTREAM, Gateway, Server, free_port, serving
from tests.support.tools import ROOT

NAMES = "direct", "bare relay", "nginx", "LiteLLM", "truestream", "its relay path", "its Responses", "its Messages"
DIRECT, BARE, NGINX, LITELLM, OURS, RELAYING, RESPONSES, MESSAGES = NAMES
CPU_LIMITS = {OURS: 1.1, RELAYING: 1.35, RESPONSES: 1.35, MESSAGES: 1.35}
"""For each token, over the bare relay's."""
MODEL = "bench"

_NGINX = """daemon off; user {user} {group}; pid nginx.pid; worker_processes 1; events {{ worker_connections 2048; }}
http {{
    access_log off; client_max_body_size 0; client_body_buffer_size 1m;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} backlog=1024;
        location / {{ proxy_pass {backend}; proxy_http_version 1.1; proxy_buffering off; }}
    }}
}}"""

_program = TRUESTREAM


def gateway(*flags: str):
    return serving([*_program, "serve", *flags], kind=Gateway, cwd=ROOT)


@contextmanager
def profiling(folder: Path) -> Iterator[None]:
    """Each gateway that is started meanwhile leaves its profile in `folder`."""
    global _program
    _program = sys.executable, "-m", "bench.speed.profiled", folder
    try:
        yield
    finally:
        _program = TRUESTREAM


@contextmanager
def contenders_before(backend: Server, names: tuple[str, ...]) -> Iterator[dict[str, Server]]:
    """Each has one process at work, and its default settings otherwise."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        starts = {
            BARE: _bare_relay,
            NGINX: _nginx,
            LITELLM: _litellm,
        }
        starts |= dict.fromkeys((OURS, RESPONSES, MESSAGES), lambda url, _: gateway("--backend", url))
        starts[RELAYING] = lambda url, _: gateway("--backend", url, "--relay", "always")
        yield {
            name: backend if name == DIRECT else stack.enter_context(starts[name](backend.url, folder))
            for name in names
        }


def _bare_relay(backend: str, _: Path):
    return serving([sys.executable, Path(__file__).with_name("bare_relay.py"), backend])


def _nginx(backend: str, folder: Path):
    port = free_port()
    settings = _NGINX.format(port=port, backend=backend, user=folder.owner(), group=folder.group())
    (folder / "nginx.conf").write_text(settings)
    program = [ROOT / ".tools/nginx/bin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    return serving(program, port, takes_port=False)


def _litellm(backend: str, folder: Path):
    model = {"model": f"openai/{MODEL}", "api_base": f"{backend}/v1", "api_key": "unused"}
    model |= {"allowed_openai_params": ["reasoning_effort"]}  # or it refuses that field
    settings = {
        "model_list": [{"model_name": MODEL, "litellm_params": model}],
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
    }
    # Its switch for local use. It listens on loopback, and no other contender checks a key.
    settings["general_settings"] = {"dangerously_permit_weak_or_unset_master_key": True}
    (folder / "litellm.yaml").write_text(json.dumps(settings))
    program = [ROOT / ".tools/litellm/bin/litellm", "--config", folder / "litellm.yaml", "--host", "127.0.0.1"]
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}
    return serving(program, ready="/health/liveliness", patience=180, env=offline)


def cpu_seconds(server: Server) -> float:
    """Of its processes, by Linux's CPU clocks, which are finer than the ticks in /proc. Ended children count too."""
    family = _family(server)
    ended = family[0].cpu_times()
    return sum(time.clock_gettime(~each.pid << 3 | 2) for each in family) + ended.children_user + ended.children_system


def resident_bytes(server: Server) -> int:
    return sum(each.memory_info().rss for each in _family(server)) - workers_bytes(server)


def workers_bytes(server: Server) -> int:
    """The resident memory of the gateway's worker processes."""
    return sum(each.memory_info().rss for each in _family(server)[1:]) if isinstance(server, Gateway) else 0


def _family(server: Server) -> list[psutil.Process]:
    process = psutil.Process(server.process.pid)
    return [process, *process.children(recursive=True)]
