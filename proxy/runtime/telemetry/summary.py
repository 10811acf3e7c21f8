"""A request that has ended, as the log, the status page and a trace tell of it."""

import msgspec


class Summary(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """The facts of one request. It holds no key, no query, which may hold one, and no text of the conversation."""

    id: str
    key: str = ""
    """The key's name."""
    method: str
    path: str
    status: int = 0
    outcome: str
    seconds: float
    model: str = ""
    backend: str = ""
    via: str = ""
    finish: str = ""
    queued: float | None = None
    first_token: float | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None
    repairs: dict[str, int] = {}
    recording: str = ""
    error: str = ""
    """The kind of error, without its details, which may quote the prompt."""
    trace: str = ""

    @property
    def has_failed(self) -> bool:
        return self.outcome not in ("ok", "cancelled")
