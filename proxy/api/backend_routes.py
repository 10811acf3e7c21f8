"""The backends' routes that are known to be harmless. Any other may change or expose a server, and is an admin's."""

import re

from aiohttp import web

_STATELESS = re.compile(
    r"(/v[12])?/(embeddings?|completions?|chat/completions|infill|rerank(ing)?|(de)?tokenize|apply-template|moderations"
    r"|score|classify|pooling|audio/(speech|transcriptions|translations)|tts)/?"
    r"|/api/(chat|generate|embed|embeddings|show)"
)
_STATEFUL = re.compile(r"(/v1)?/(images/(generations|edits|variations)|edits)/?")  # their replies may hold links
_READ_ONLY = re.compile(r"(/v1)?/(props|health|version)|/api/(tags|ps|version)|/generated-(images|audio)/[\w.-]+")


def is_stateless(request: web.Request) -> bool:
    """Return whether a request asks a model for something that any replica can give."""
    return request.method == "POST" and bool(_STATELESS.fullmatch(_path_of(request)))


def is_for_admins(request: web.Request) -> bool:
    """Return whether a request is neither for a model's work, nor one of the questions that clients ask of a server."""
    if request.method in ("GET", "HEAD"):
        return not _READ_ONLY.fullmatch(_path_of(request))
    return not (is_stateless(request) or (request.method == "POST" and _STATEFUL.fullmatch(_path_of(request))))


def is_open_path(request: web.Request) -> bool:
    """Return whether every key may use a request's path, with one method or another."""
    return any(paths.fullmatch(_path_of(request)) for paths in (_STATELESS, _STATEFUL, _READ_ONLY))


def _path_of(request: web.Request) -> str:
    """Return the path with `%2F` left as it is, since backends disagree on whether that is a slash."""
    return request.rel_url.path_safe
