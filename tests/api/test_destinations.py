"""A request that passes through reaches the model that it names, whatever its body is called."""

import aiohttp
import pytest
from aiohttp import web

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture
async def client(gateway_with, url_of):
    """Each of two backends answers with its own name and the body's `model`. `one` passes for llama-server."""

    def backend(name):
        async def answer(request):
            if request.method == "GET":
                is_props = (name, request.path) == ("one", "/props")
                return web.json_response({"chat_template": "x"}, status=200 if is_props else 404)
            if request.content_type != "multipart/form-data":
                return web.json_response([name, (await request.json())["model"]])
            form = await request.post()
            return web.json_response([name, form["model"], form["file"].file.read().decode()])

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", answer)
        return url_of(app)

    two = {"backends": [await backend("two")], "backend_model": "large"}
    return await gateway_with(models={"a": {"backends": [await backend("one")]}, "b": two})


@pytest.mark.parametrize("headers", [FORM, {"Content-Type": "text/plain"}, {"Content-Type": "application/json"}, {}])
@pytest.mark.parametrize("path", ["/v1/embeddings", "/rerank", "/v1/completions", "/v1/images/generations"])
async def test_json_under_any_type(client, path, headers):
    response = await client.post(path, data=b'{"model": "b"}', headers=headers)
    assert await response.json() == ["two", "large"]


@pytest.mark.parametrize("is_name_first", [False, True])
async def test_a_form_with_a_file(client, is_name_first):
    sound = '--x\r\nContent-Disposition: form-data; name="model"\r\n\r\na\r\n--'
    form, parts = aiohttp.FormData(), [("file", sound.encode(), "a.wav"), ("model", "b", None)]
    for name, value, filename in reversed(parts) if is_name_first else parts:
        form.add_field(name, value, filename=filename)
    assert await (await client.post("/v1/audio/transcriptions", data=form)).json() == ["two", "large", sound]


async def test_a_name_that_is_not_listed_is_not_answered_by_the_first_model(client):
    response = await client.post("/v1/embeddings", json={"model": "c"})
    assert (response.status, (await response.json())["error"]["code"]) == (404, "model_not_found")
