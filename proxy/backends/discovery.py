"""What kind of server a backend is. Nothing here loads or wakes a model."""

import re
from dataclasses import dataclass
from enum import StrEnum

import msgspec

from proxy.core.errors import BackendUnavailableError, GatewayError
from proxy.core.turn import Json
from proxy.transport.server import BackendClient


class Kind(StrEnum):
    LLAMA_SERVER = "llama-server"
    ROUTER = "llama-server in router mode"
    LLAMA_SWAP = "llama-swap"
    LOCALAI = "LocalAI"
    LLAMA_CPP_PYTHON = "llama-cpp-python's server"
    PLAIN = "an OpenAI-compatible server"


class Props(msgspec.Struct, frozen=True):
    """The part of llama-server's `/props` that stays the same for as long as the model does."""

    chat_template: str = ""
    chat_template_tool_use: str = ""
    bos_token: str = ""
    eos_token: str = ""
    model_path: str = ""
    total_slots: int = 0
    role: str = ""


class Listing(msgspec.Struct):
    data: list[Json]

    @property
    def names(self) -> frozenset[str]:
        return frozenset(str(model.get("id")) for model in self.data)


class _About(msgspec.Struct):
    version: str


@dataclass(frozen=True, slots=True)
class Identity:
    kind: Kind
    props: Props | None = None
    names: frozenset[str] = frozenset()
    version: str = ""
    """Of LocalAI's core. Its llama.cpp backend is upgraded separately."""

    def is_localai_before(self, *fixed: int) -> bool:
        """A build that names no release is taken for a new one."""
        release = _RELEASE.match(self.version)
        return release is not None and tuple(map(int, release.groups())) < fixed


_BY_OWNER = {"llama-swap": Kind.LLAMA_SWAP, "me": Kind.LLAMA_CPP_PYTHON}
_RELEASE = re.compile(r"v?(\d+)\.(\d+)\.(\d+)")


async def identify(client: BackendClient) -> Identity:
    """Raises rather than guess from what a client's credentials did not let us see."""
    doubt: GatewayError | None = None
    try:
        props = await client.look_up("/props", Props)
        if props and props.role == "router":
            return Identity(Kind.ROUTER, props)
        if props and props.chat_template:
            return Identity(Kind.LLAMA_SERVER, props)
    except BackendUnavailableError:
        raise
    except GatewayError as error:  # other servers may fail in any way on a route that they lack
        doubt = error

    listing = await listing_of(client)
    owners = {str(model.get("owned_by")) for model in listing.data}
    if doubt and ("llamacpp" in owners or not listing.data):  # llama-server lists its models without a key
        raise doubt
    if kind := next((kind for owner, kind in _BY_OWNER.items() if owner in owners), None):
        return Identity(kind, names=listing.names)
    if version := await _localai_version(client):
        return Identity(Kind.LOCALAI, names=listing.names, version=version)
    return Identity(Kind.PLAIN, names=listing.names)


async def is_still(identity: Identity, client: BackendClient) -> bool:
    """With fewer requests than `identify`."""
    if identity.props:
        return await client.look_up("/props", Props) == identity.props
    if identity.version:
        return await _localai_version(client) == identity.version
    return (await listing_of(client)).names == identity.names


async def listing_of(client: BackendClient) -> Listing:
    return await client.look_up("/v1/models", Listing) or Listing([])


async def _localai_version(client: BackendClient) -> str:
    # The first route is from v4.1.1. vLLM has the second too, and writes no "v".
    for path, beginning in (("/.well-known/localai.json", ""), ("/version", "v")):
        try:
            about = await client.look_up(path, _About)
        except BackendUnavailableError:
            raise
        except GatewayError:
            continue
        if about and about.version.startswith(beginning):
            return about.version or "unknown"
    return ""
