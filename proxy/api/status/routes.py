"""The routes below `/truestream/`. Only a recording, or the reason for a failure, can hold text of a conversation."""

import asyncio
import heapq
import time
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import msgspec
from aiohttp import web

from proxy import __version__
from proxy.api.errors import json_response
from proxy.api.models import may_use
from proxy.api.pages import is_loopback
from proxy.api.recording import Recorder
from proxy.api.recording.format import as_bytes
from proxy.api.recording.prompts import Stretch, prompts_of
from proxy.api.recording.sides import sides_of
from proxy.api.traffic import TRAFFIC, context_of
from proxy.backends import Backend, Model
from proxy.core.errors import ForbiddenError, NotFoundError
from proxy.core.repairs import Repair
from proxy.core.turn import Json
from proxy.pipeline.context import RequestContext
from proxy.routing import Pool, Service
from proxy.runtime.telemetry.activity import MOST_REQUESTS, Activity, Ended, Period

PAGE_FILES = {
    "/truestream/": ("index.html", "text/html"),
    "/truestream/page.css": ("page.css", "text/css"),
    "/truestream/page.js": ("page.js", "text/javascript"),
    "/truestream/views.js": ("views.js", "text/javascript"),
    "/truestream/charts.js": ("charts.js", "text/javascript"),
}

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_LONGEST_SIDE = 200_000  # characters of a recording; a browser is slow to lay out more


async def to_page(_: web.Request) -> web.Response:
    """Lead from `/truestream` to the page, by a relative link, which also works behind a proxy's prefix."""
    return web.Response(status=308, headers={"Location": "truestream/"})


async def page_file(request: web.Request) -> web.Response:
    """Answer with one of the page's files."""
    name, content_type = PAGE_FILES[request.path]
    return web.Response(body=_read(name), content_type=content_type, charset="utf-8", headers=_PAGE_HEADERS)


@cache
def _read(name: str) -> bytes:
    return (files(__package__) / "page" / name).read_bytes()


class StatusRoutes:
    """The handlers of the page's data."""

    def __init__(self, pool: Pool, activity: Activity) -> None:
        self._pool = pool
        self._activity = activity

    async def status(self, request: web.Request) -> web.Response:
        """Answer with all that the page shows. The query's `model`, `key` and `notable` filter the requests."""
        context, activity, traffic = context_of(request), self._activity, request.app[TRAFFIC]
        minutes, hour = activity.last_hour(), Period()
        for period in minutes.values():
            hour.include(period)
        visible, caller = self._visible(context), context.caller
        listed = heapq.nlargest(MOST_REQUESTS, _filtered(visible, request))
        return _private(
            {
                "version": __version__,
                "time": time.time(),
                "began": activity.began,
                "open": traffic.open,
                "queued": self._pool.admission.queued,
                "settings": {
                    "refused": bool(activity.settings_fault),
                    "reason": activity.settings_fault if caller.rights.admin else "",
                    "need_restart": activity.needs_restart,
                },
                "you": {"key": caller.name, "admin": caller.rights.admin, "recordings": caller.rights.recordings},
                "backends": list(self._backends(context)),
                "hour": hour.figures(),
                "minutes": [{"time": start} | period.figures() for start, period in minutes.items()],
                "repairs": [
                    {"kind": kind, "count": times, "meaning": Repair[kind.upper()].value}
                    for kind, times in hour.repairs.most_common()
                ],
                "meanings": {kind: Repair[kind.upper()].value for ended in listed for kind in ended.summary.repairs},
                "models": sorted({ended.summary.model for ended in visible} - {""}),
                "keys": sorted({ended.summary.key for ended in visible} - {""}),
                "requests": [_row(ended, context) for ended in listed],
            }
        )

    async def recording(self, request: web.Request) -> web.Response:
        """Answer with the texts of a recording. Only a remembered request leads to one, so no name is a path."""
        context, name, recorder = context_of(request), request.match_info["name"], request.app[TRAFFIC].recorder
        if not context.caller.rights.recordings:
            raise ForbiddenError("only a named key with `recordings: true` may open a recording", code="not_allowed")
        is_known = any(ended.summary.recording == name for ended in self._visible(context))
        if not (is_known and recorder and (body := await asyncio.to_thread(_shown, recorder, name))):
            raise NotFoundError("there is no such recording, or it has made room for newer ones")
        return _private(body)

    def _visible(self, context: RequestContext) -> list[Ended]:
        return list(self._activity.latest(None if context.caller.rights.admin else context.caller.id))

    def _backends(self, context: RequestContext) -> Iterator[Json]:
        services = context.services
        entries = [each for each in services.listed.values() if each.name == each.entry]
        entries += [services.other] if services.other and not services.other.name else []
        for source in services.sources.values():
            if not source.backends:
                yield {"name": source.label, "up": False, "kind": "", "models": [], "has_address": False}
            for backend in source.backends:
                served = [each for each in entries if source in each.sources]
                models = [row for service in served for row in self._models(context, backend, service)]
                yield {"name": backend.label, "up": backend.is_up, "kind": backend.kind, "models": models}

    def _models(self, context: RequestContext, backend: Backend, service: Service) -> Iterator[Json]:
        """Yield a service's models on one backend. One that nobody has asked for yet has only its name."""
        known = [each for each in backend.models if each.config is service.config and (service.name or each.is_listed)]
        rows = [{"name": service.name or model.name} | self._facts(backend, model) for model in known]
        for row in rows or [{"name": service.name}]:
            if row["name"] and may_use(context, row["name"], service):
                yield row

    def _facts(self, backend: Backend, model: Model) -> Json:
        capacity = self._pool.capacity_of(backend, model)
        busy, queued = self._pool.admission.load_of(capacity)
        learned = (findings.dialect for findings in model.memory.by_way.values())
        dialect = next(filter(None, (model.dialect, *learned)), None)
        way = {"path": model.path, "obstacle": model.obstacle or None, "dialect": dialect.name if dialect else None}
        return way | {"slots": capacity.size, "busy": busy, "queued": queued}


def _row(ended: Ended, viewer: RequestContext) -> Json:
    row: Json = {"time": ended.time} | msgspec.to_builtins(ended.summary)
    if cause := ended.cause:
        reason = cause.reason if _may_read(viewer, cause.owner) else None
        row["cause"] = {"status": cause.status, "by": cause.by, "field": cause.field, "reason": reason}
    return row


def _may_read(viewer: RequestContext, owner: bytes) -> bool:
    """Tell whether a viewer may read the text of an owner's requests. One without an owner was refused unread."""
    settings = viewer.settings
    is_personal = not settings.api_keys and is_loopback(settings.host)
    return owner in (viewer.owner, b"") or viewer.caller.rights.recordings or is_personal


def _filtered(requests: list[Ended], request: web.Request) -> Iterator[Ended]:
    model, key, only_notable = (request.query.get(name) for name in ("model", "key", "notable"))
    for ended in requests:
        is_wanted = ended.is_notable or only_notable != "true"
        if is_wanted and model in (None, ended.summary.model) and key in (None, ended.summary.key):
            yield ended


def _shown(recorder: Recorder, name: str) -> Json | None:
    recording = recorder.open(name)
    if not recording:
        return None
    sides = [{"heading": heading, "text": _readable(text)} for heading, text in sides_of(recording)]
    rejections = list(map(_readable, recording.rejections))
    prompts = [{"heading": heading, "parts": list(map(_part, parts))} for heading, parts in prompts_of(recording)]
    texts = {"prompts": prompts, "sides": sides, "rejections": rejections}
    return {"id": recording.id, "file": name, "repairs": recording.repairs} | texts


def _part(stretch: Stretch) -> Json:
    return {"text": _readable(stretch.text), "added": stretch.is_added}


def _readable(text: str) -> str:
    rest = f"\n[{len(text) - _LONGEST_SIDE} more characters are in the file]" * (len(text) > _LONGEST_SIDE)
    return as_bytes(text[:_LONGEST_SIDE]).decode(errors="backslashreplace") + rest


def _private(body: Json) -> web.Response:
    response = json_response(body)
    response.headers["Cache-Control"] = "no-store"
    return response
