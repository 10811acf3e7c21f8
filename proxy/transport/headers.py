"""Which of a client's headers go on to a backend."""

from collections.abc import Collection

from multidict import CIMultiDict, MultiMapping

CREDENTIALS = ("authorization", "x-api-key", "xi-api-key", "api-key", "cookie")

_HOP_BY_HOP = frozenset(
    [
        *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
        *("te", "trailer", "transfer-encoding", "upgrade"),
    ]
)


def end_to_end(headers: MultiMapping[str], without: Collection[str] = ()) -> CIMultiDict[str]:
    """Return the headers that are meant for the far end, and not for this connection (RFC 9110, section 7.6.1)."""
    named = {name.strip().lower() for value in headers.getall("Connection", ()) for name in value.split(",")}
    dropped = _HOP_BY_HOP.union(named, without)
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)
