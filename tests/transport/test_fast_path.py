"""Tokens that arrive one by one, which are passed on in the connection's own callback."""

import asyncio
import json
import ssl

import pytest

from tests.support.canned import CHAT, DONE, PLAIN, Canned, Reply, chunk, frame
from tests.support.chat import Answer, answer_in, chunks_in, request_for
from tests.support.programs import run
from tests.support.servers import gateway

LLAMA = PLAIN | {"/props": {"chat_template": "{{ messages[-1].content }}"}}
WORDS = ["One", " two", " three", " four"]
PATHS = {
    "raw": (LLAMA, "/completion", lambda text: frame({"content": text}), frame({"stop": True})),
    "relay": (PLAIN, CHAT, lambda text: frame(chunk(text)), frame(chunk(None, "stop")) + DONE),
}


def in_steps(path, last=None):
    """A backend that waits after each word, and the events that let it go on."""
    routes, route, spelled, end = PATHS[path]
    gates = [asyncio.Event() for _ in WORDS]
    pieces = [piece for word, gate in zip(WORDS, gates, strict=True) for piece in (spelled(word), gate)]
    return Canned(routes, route, Reply((*pieces, end if last is None else last))), gates


async def stream_from(port, gates, version="1.1"):
    """The head and the body as they are on the wire. Each word must arrive before the next is written."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    body = json.dumps(request_for("Hi", stream=True, reasoning_effort="none"))
    writer.write(f"POST {CHAT} HTTP/{version}\r\nHost: h\r\nConnection: close\r\n".encode())
    writer.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
    received = b""
    async with asyncio.timeout(30):
        for word, gate in zip(WORDS, gates, strict=True):
            received += await reader.readuntil(word.encode())
            gate.set()
        received += await reader.read()
    writer.close()
    head, _, rest = received.decode().partition("\r\n\r\n")
    return head, rest


def unchunked(text):
    sizes, parts = text.split("\r\n")[:-2:2], text.split("\r\n")[1:-1:2]
    assert [int(size, 16) for size in sizes] == list(map(len, parts))
    return "".join(parts)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("version", ["1.0", "1.1"])
async def test_each_word_arrives_at_once_and_in_the_clients_framing(gateway_before, path, version):
    behind, gates = in_steps(path)
    head, body = await stream_from((await gateway_before(behind.app)).port, gates, version)
    assert ("chunked" in head) == (version == "1.1")
    assert answer_in(chunks_in(unchunked(body) if version == "1.1" else body)) == Answer("".join(WORDS))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("last", "complaint"),
    [(b"", "ended before the answer did"), (b"data: {]\n\n", "unreadable"), (frame({"error": "Boom"}), "Boom")],
)
async def test_a_failure_after_such_words_ends_the_stream_with_an_error(gateway_before, path, last, complaint):
    behind, gates = in_steps(path, last)
    _, body = await stream_from((await gateway_before(behind.app)).port, gates)
    assert complaint in json.loads(unchunked(body).split("data: ")[-1])["error"]["message"]


async def test_a_backend_behind_tls(aiohttp_server, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subject = "-subj", "/CN=backend", "-addext", "subjectAltName=IP:127.0.0.1"
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *subject)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    behind, gates = in_steps("raw")
    url = f"https://127.0.0.1:{(await aiohttp_server(behind.app, ssl=context)).port}"
    running = gateway("--backend", url, ready="/healthz", env={"SSL_CERT_FILE": str(certificate)})
    with running as server:
        _, body = await stream_from(server.port, gates)
    assert answer_in(chunks_in(unchunked(body))) == Answer("".join(WORDS))
