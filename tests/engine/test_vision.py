"""A real picture, through a managed llama-server with a real projector. Each API is shown another colour."""

import json
from base64 import b64encode

import anthropic
import pytest

from tests.support import tools
from tests.support.chat import request_for, user, whole
from tests.support.grammars import schema_format
from tests.support.servers import gateway
from tests.support.vision import disc, smolvlm

QUESTION = "What colour is the circle?"
RED, GREEN, BLUE = (b64encode(disc(colour)).decode() for colour in (b"\xff\0\0", b"\0\xa0\0", b"\0\0\xff"))
PNG = "data:image/png;base64,"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model, projector = smolvlm(tmp_path_factory.mktemp("vision"))
    flags = "--model", model, "--mmproj", projector, "--context-size", 1024, *tools.engine_flags(tools.NEWEST)
    with gateway(*flags) as server:
        yield server


def test_chat_with_a_schema_that_is_not_copied(server):
    parts = [{"type": "image_url", "image_url": {"url": PNG + RED}}, {"type": "text", "text": QUESTION}]
    schema = {"type": "object", "properties": {"colour": {"enum": ["green", "red", "blue"]}}, "required": ["colour"]}
    answer = whole(server, request_for(user(parts), max_tokens=40, **schema_format(schema)))
    assert json.loads(answer.content) == {"colour": "red"}


def test_responses(server):
    parts = [{"type": "input_image", "image_url": PNG + BLUE}, {"type": "input_text", "text": QUESTION}]
    reply = server.client.responses.create(model="any", input=user(parts), temperature=0, max_output_tokens=16)
    assert "blue" in reply.output_text.lower()


def test_messages(server):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": GREEN}}
    with anthropic.Anthropic(base_url=server.url, api_key="unused", max_retries=0) as client:
        messages = user([image, {"type": "text", "text": QUESTION}])
        reply = client.messages.create(model="any", messages=messages, max_tokens=16, extra_body={"temperature": 0})
    assert "green" in reply.content[0].text.lower()
