import pytest
from hypothesis import settings

from proxy.gateway import Gateway
from proxy.settings.loading import load_settings

pytest.register_assert_rewrite("tests.support")

from tests.support.canned import CHAT, PLAIN, Canned, localai_routes, whole  # noqa: E402 (after the line above)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture
def gateway_with(aiohttp_client):
    """A client of a gateway in this process."""

    async def build(**flags):
        gateway = Gateway(load_settings(None, {}, flags))
        client = await aiohttp_client(gateway.app)
        client.pool, client.recorder = gateway.pool, gateway.recorder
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
