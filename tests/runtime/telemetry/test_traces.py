"""Traces. OpenTelemetry's Collector receives them, as otel-tui embeds it; their details are read from the wire."""

import asyncio
import fcntl
import os
import pty
import re
import socket
import struct
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from proxy.commands.gateway import Gateway
from proxy.runtime.settings.loading import load_settings
from proxy.runtime.telemetry.otel import OtelTracer
from proxy.runtime.telemetry.traces import is_wanted
from tests.routing.test_models_and_replicas import until
from tests.support import tools
from tests.support.canned import CHAT, PLAIN, Canned, Reply, counts, whole
from tests.support.chat import request_for
from tests.support.grammars import schema_format
from tests.support.programs import program
from tests.support.servers import backend, gateway, scripted, wait_until

TRACE, PARENT = "4a" * 16, "7b" * 8
HEADERS = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "a=b", "X-Api-Key": "plums"}


@pytest.fixture
def traced(aiohttp_client, url_of, monkeypatch):
    """A client of a gateway that sends its spans to `client.spans`, and their bytes to `client.sent`."""
    spans, sent, tracers = [], bytearray(), []

    async def receive(request):
        sent.extend(body := await request.read())
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return web.Response()

    async def build(*replies):
        app, behind = web.Application(), Canned(PLAIN, CHAT, *replies)
        app.router.add_post("/v1/traces", receive)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", await url_of(app))
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
        tracers.append(OtelTracer(os.environ))
        settings = load_settings(None, {}, {"backend": await url_of(behind.app), "api_keys": {"docs": "plums"}})
        client = await aiohttp_client(Gateway(settings, tracer=tracers[-1]).app)
        client.spans, client.sent, client.backend = spans, sent, behind
        return client

    yield build
    for tracer in tracers:
        tracer.close()


def attributes(holder):
    def plain(value):
        inner = getattr(value, value.WhichOneof("value"))
        return list(map(plain, inner.values)) if value.HasField("array_value") else inner

    return {each.key: plain(each.value) for each in holder.attributes}


async def test_a_request_is_a_span_with_its_queue_attempts_and_repairs_and_no_text(traced):
    client = await traced(
        whole(content='{"plums": 1}'), whole(content='```json\n{"a": "plums"}\n```', usage=counts(5, 2))
    )
    body = request_for("Any plums?", **schema_format({"type": "object", "required": ["a"]}))
    assert (await client.post(CHAT + "?plums", json=body, headers=HEADERS)).status == 200
    await client.get("/healthz")
    await until(lambda: len(client.spans) == 4)
    queue, rejected, taken, request = client.spans
    assert [span.name for span in client.spans] == ["queue", "attempt", "attempt", "chat any"]
    assert {span.trace_id.hex() for span in client.spans} == {TRACE}
    assert [span.parent_span_id.hex() for span in client.spans] == [request.span_id.hex()] * 3 + [PARENT]
    assert [(each["traceparent"], each["tracestate"]) for each in client.backend.headers] == [
        (f"00-{TRACE}-{span.span_id.hex()}-01", "a=b") for span in (rejected, taken)
    ]
    assert [attributes(span).get("error.type") for span in (queue, rejected, taken)] == [
        None,
        "model_output_error",
        None,
    ]
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "any",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 5,
        "gen_ai.usage.output_tokens": 2,
        "truestream.key": "docs",
        "truestream.attempts": 2,
        "truestream.repairs": ["text_around_json"],
    }
    assert attributes(request).items() >= expected.items()
    assert attributes(request.events[0])["truestream.repair.kind"] == "text_around_json"
    assert b"plums" not in client.sent


async def test_an_unsampled_trace_is_passed_on_and_a_malformed_one_is_replaced(traced):
    client = await traced(whole(content="A"))
    for given in (f"00-{TRACE}-{PARENT}-00", "nonsense"):
        await client.post(CHAT, json=request_for("Hi"), headers=HEADERS | {"traceparent": given})
    assert (await client.post(CHAT, json={"messages": "plums"}, headers=HEADERS)).status == 400
    await until(lambda: len(client.spans) == 4)
    unsampled, new = (each["traceparent"].split("-") for each in client.backend.headers)
    assert (unsampled[1::2], new[1]) == ([TRACE, "00"], client.spans[0].trace_id.hex())
    assert (client.spans[-1].name, attributes(client.spans[-1])["truestream.outcome"]) == ("POST chat", "bad_request")
    assert b"plums" not in client.sent


@pytest.mark.parametrize(("status", "error"), [(400, None), (404, None), (429, None), (500, "backend_error")])
async def test_only_a_fault_of_the_server_fails_its_span(traced, status, error):
    client = await traced(Reply((b"no such model",), status))
    await client.post(CHAT, json=request_for("Hi"), headers=HEADERS)
    await until(lambda: len(client.spans) == 3)
    span = client.spans[-1]
    assert (span.status.code, attributes(span).get("error.type")) == (2 if error else 0, error)


async def test_without_tracing_the_header_goes_on_as_it_came(canned):
    client = await canned()
    await client.post(CHAT, json=request_for("Hi"), headers=HEADERS)
    assert client.backend.headers[0]["traceparent"] == HEADERS["traceparent"]


def test_the_sdk_is_loaded_only_when_the_variables_ask_for_traces():
    endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}
    cases = [{}, endpoint, endpoint | {"OTEL_SDK_DISABLED": "TRUE"}, endpoint | {"OTEL_TRACES_EXPORTER": "none"}]
    assert list(map(is_wanted, cases)) == [False, True, False, False]
    code = "import sys, proxy.commands.serve as s; s._tracer(); sys.exit('opentelemetry' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], env={}, cwd=tools.ROOT, check=True)


@pytest.mark.parametrize(
    ("variables", "warnings"),
    [
        ({"EXPORTER_OTLP_PROTOCOL": "HTTP/PROTOBUF", "BSP_MAX_QUEUE_SIZE": "256", "TRACES_EXPORTER": " OTLP"}, 0),
        ({"EXPORTER_OTLP_PROTOCOL": "http/json", "TRACES_EXPORTER": "zipkin", "PROPAGATORS": "b3,TraceContext"}, 3),
        (
            {"PROPAGATORS": "xray", "EXPORTER_OTLP_COMPRESSION": "zstd", "TRACES_SAMPLER": "parentbased_jaeger_remote"},
            2,
        ),
        ({"BSP_SCHEDULE_DELAY": "0", "EXPORTER_OTLP_TIMEOUT": "10s", "SPAN_ATTRIBUTE_COUNT_LIMIT": "-1"}, 3),
        ({"EXPORTER_OTLP_TRACES_COMPRESSION": "none", "EXPORTER_OTLP_TRACES_PROTOCOL": ""}, 0),
    ],
)
async def test_no_value_of_a_variable_stops_the_start_or_the_traces(url_of, variables, warnings):
    sent = bytearray()

    async def receive(request):
        sent.extend(await request.read())
        return web.Response()

    def serve_one():
        with gateway("--backend", "http://127.0.0.1:1", ready="/healthz", env=environment) as server:
            server.call("/v1/models", None, HEADERS)
            return server.log

    (app := web.Application()).router.add_post("/v1/traces", receive)
    variables = variables | {"EXPORTER_OTLP_ENDPOINT": await url_of(app)}
    environment = {f"OTEL_{name}": value for name, value in variables.items()}
    assert (await asyncio.to_thread(serve_one)).count("is ignored") == warnings
    assert bytes.fromhex(TRACE) in sent


@contextmanager
def otel_tui(ports):
    """Yield a function that gives all that it has drawn on its terminal."""
    flags = ["--host", "127.0.0.1", "--http", ports["http/protobuf"], "--grpc", ports["grpc"]]
    arguments = ["setsid", "--ctty", program("otel-tui"), *map(str, flags), "--disable-internal-metrics"]
    (ours, theirs), screen = pty.openpty(), bytearray()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 240, 0, 0))
    os.set_blocking(ours, False)

    def drawn():
        with suppress(BlockingIOError):
            screen.extend(os.read(ours, 1 << 16))
        return re.sub(r"\x1b[\[(][\d;?]*[A-Za-z]", "", screen.decode(errors="replace"))

    def is_listening(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(arguments, stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm"}) as process:
        try:
            wait_until(lambda: drawn() and all(map(is_listening, ports.values())))
            yield drawn
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_collectors_receiver_takes_the_spans_that_are_left_at_shutdown(protocol, tmp_path):
    cue = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), {"it": "Traced."})["it"]
    ports = {name: tools.free_port() for name in ("http/protobuf", "grpc")}
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{ports[protocol]}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_SERVICE_NAME": "own-name",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
    }
    with otel_tui(ports) as drawn:
        with backend(tmp_path / "m.gguf") as llama, gateway("--backend", llama.url, env=variables) as server:
            assert server.call(CHAT, request_for(cue), HEADERS)[0] == 200
            assert f"trace={TRACE}" in server.log
        wait_until(lambda: re.search(r"own-name.*chat ?m\.gguf", drawn(), re.DOTALL), 20)
