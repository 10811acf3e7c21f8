import gc
import subprocess
import sys
from functools import cache

import jinja2
import pytest
from hypothesis import is_hypothesis_test, settings

from proxy.commands.gateway import Gateway
from proxy.runtime.settings.loading import load_settings

pytest.register_assert_rewrite("tests.support")

from tests.support import tools  # noqa: E402 (after the line above)
from tests.support.canned import CHAT, PLAIN, Canned, localai_routes, raw_routes, whole  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("seeded")

jinja2.Environment.compile = cache(jinja2.Environment.compile)  # many tests start a gateway with the same template


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out what needs a program, a process or a download")


def pytest_configure(config):
    """With --quick, a test ends as left out at the moment that it asks for any of the three."""
    if not config.getoption("quick"):
        return
    patch, start = pytest.MonkeyPatch(), subprocess.Popen.__init__
    config.add_cleanup(patch.undo)

    def start_or_leave_out(*arguments, **options):
        if _is_started_by_a_test(sys._getframe(1)):
            tools.leave_out()
        start(*arguments, **options)

    patch.setattr(tools, "is_quick", True)
    patch.setattr(subprocess.Popen, "__init__", start_or_leave_out)
    for name in ("model_info", "snapshot_download", "hf_hub_download"):
        patch.setattr(f"huggingface_hub.{name}", tools.leave_out)


def _is_started_by_a_test(frame):
    """The workers are part of a gateway in this process, and a library may run `uname` or the like."""
    while (module := frame.f_globals["__name__"]).partition(".")[0] in ("subprocess", "asyncio"):
        frame = frame.f_back
    return module.startswith(("test", "bench.", "proxy.")) and not module.startswith("proxy.runtime.offload.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    # A profile would not reach the properties that set their own number of examples.
    for test in {item.function for item in items if is_hypothesis_test(item.function)}:
        own = test._hypothesis_internal_use_settings
        test._hypothesis_internal_use_settings = settings(own, max_examples=max(3, own.max_examples // 10))
    gc.freeze()  # or each full collection walks through the clients' libraries


def pytest_report_teststatus(report):
    """Tests that are left out are counted, and not listed among the skips."""
    if report.skipped and tools.LEFT_OUT in str(report.longrepr):
        return "left out", "", "LEFT OUT"
    return None


@pytest.fixture
def gateway_with(aiohttp_client):
    """A client of a gateway in this process."""

    async def build(**flags):
        gateway = Gateway(load_settings(None, {}, flags))
        client = await aiohttp_client(gateway.app)
        client.gateway, client.pool, client.recorder = gateway, gateway.pool, gateway.traffic.recorder
        return client

    return build


@pytest.fixture
def url_of(aiohttp_server):
    async def serve(app):
        return str((await aiohttp_server(app)).make_url("")).rstrip("/")

    return serve


@pytest.fixture
def gateway_before(gateway_with, url_of):
    async def build(app, **flags):
        return await gateway_with(backend=await url_of(app), **flags)

    return build


@pytest.fixture
def canned(gateway_before):
    """A client of a gateway before a backend that answers `path` with `replies`."""

    async def build(*replies, routes=PLAIN, path=CHAT, **flags):
        backend = Canned(routes, path, *replies or [whole(content="A")])
        client = await gateway_before(backend.app, **flags)
        client.backend, client.received = backend, backend.received
        return client

    return build


@pytest.fixture
def relay_to(canned):
    """The same for a version of LocalAI, or with None for a plain server. There is no probe."""

    def build(version, *replies, **flags):
        return canned(*replies, routes=localai_routes(version) if version else PLAIN, **{"probe": False} | flags)

    return build


@pytest.fixture
def raw_before(canned):
    """The same on the raw path. `size` is the number of the model's weights."""

    def build(*replies, template=tools.QWEN3, size=0, **flags):
        return canned(*replies, routes=raw_routes(tools.template(template), size), path="/completion", **flags)

    return build
