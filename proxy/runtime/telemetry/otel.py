"""Traces by OpenTelemetry's SDK and its GenAI conventions. Only a gateway that is asked for traces imports this."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import entry_points
from typing import Any

from multidict import CIMultiDict
from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode

from proxy import __version__
from proxy.core.errors import GatewayError
from proxy.runtime.telemetry.summary import Summary
from proxy.runtime.telemetry.traces import Trace, Tracer
from proxy.runtime.telemetry.variables import OTLP_EXPORTERS

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


class OtelTracer(Tracer):
    """A tracer that the `OTEL_*` variables set up, once they are tidy."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        ours = Resource.create({"service.name": "truestream", "service.version": __version__})
        self._provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
        for name in environment.get("OTEL_TRACES_EXPORTER", "otlp").split(","):
            self._provider.add_span_processor(BatchSpanProcessor(_exporter(name, environment)))
        self._tracer = self._provider.get_tracer("truestream", __version__)

    def begin(self, headers: CIMultiDict[str]) -> Trace:
        return _OtelTrace(self._tracer, headers)

    def close(self) -> None:
        self._provider.shutdown()


def _exporter(name: str, environment: Mapping[str, str]) -> SpanExporter:
    if name == "otlp":
        usual = environment.get("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        name = OTLP_EXPORTERS[environment.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", usual)]
    exporter: SpanExporter = entry_points(group="opentelemetry_traces_exporter")[name].load()()
    return exporter


class _OtelTrace(Trace):
    """A request's spans. None is made the current one, since a generator's steps may run in different tasks."""

    def __init__(self, tracer: trace.Tracer, headers: CIMultiDict[str]) -> None:
        given = propagate.extract(headers, Context())
        self._tracer = tracer
        self._span = tracer.start_span("request", given, SpanKind.SERVER)
        self._context = trace.set_span_in_context(self._span, given)
        self._attempts = 0
        propagate.inject(headers, self._context)
        if self._span.is_recording():
            self.id = trace.format_trace_id(self._span.get_span_context().trace_id)

    def queue(self) -> AbstractContextManager[Any]:
        return self._child("queue", SpanKind.INTERNAL)

    @contextmanager
    def attempt(self, backend: str, headers: CIMultiDict[str]) -> Iterator[CIMultiDict[str]]:
        self._attempts += 1
        with self._child("attempt", SpanKind.CLIENT) as span:
            span.set_attributes({"truestream.backend": backend, "truestream.attempt": self._attempts})
            headers = headers.copy()
            propagate.inject(headers, trace.set_span_in_context(span, self._context))
            yield headers

    def end(self, summary: Summary, route: str, provider: str) -> None:
        span, method = self._span, summary.method if summary.method in _METHODS else "_OTHER"
        attributes: dict[str, Any] = {
            "http.request.method": method,
            "http.response.status_code": summary.status or None,
            "url.path": summary.path,
            "truestream.request_id": summary.id,
            "truestream.key": summary.key,
            "truestream.outcome": summary.outcome,
            "truestream.backend": summary.backend,
        }
        if summary.queued is None:
            span.update_name(f"{'HTTP' if method == '_OTHER' else method} {route}")
        else:
            span.update_name(f"chat {summary.model}".rstrip())
            attributes |= _of_generation(summary, provider) | {"truestream.attempts": self._attempts}
        span.set_attributes({name: value for name, value in attributes.items() if value not in (None, "", [])})
        for kind, times in summary.repairs.items():
            span.add_event("truestream.repair", {"truestream.repair.kind": kind, "truestream.repair.count": times})
        if summary.has_failed and not 400 <= summary.status < 500:  # the conventions leave a client's fault unset
            _fail(span, summary.outcome)
        span.end()

    @contextmanager
    def _child(self, name: str, kind: SpanKind) -> Iterator[Span]:
        """Yield a span that notes only the type of an error, since its message may quote the conversation."""
        span = self._tracer.start_span(name, self._context, kind)
        try:
            yield span
        except Exception as error:
            _fail(span, _type_of(error))
            raise
        finally:
            span.end()


def _of_generation(summary: Summary, provider: str) -> dict[str, Any]:
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": summary.model,
        "gen_ai.response.finish_reasons": [summary.finish] if summary.finish else [],
        "gen_ai.usage.input_tokens": summary.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": summary.cached_tokens,
        "gen_ai.usage.output_tokens": summary.completion_tokens,
        "truestream.via": summary.via,
        "truestream.queue_seconds": summary.queued,
        "truestream.first_token_seconds": summary.first_token,
        "truestream.repairs": list(summary.repairs),
    }


def _type_of(error: Exception) -> str:
    return error.kind if isinstance(error, GatewayError) else type(error).__name__


def _fail(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)
