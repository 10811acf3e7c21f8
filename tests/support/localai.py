"""Makes a real llama-server look like one release of LocalAI, which cannot run where the tests do.

    python -m tests.support.localai BACKEND_URL VERSION [--copies N] [--leaks] [--key KEY] [--go-template] --port PORT

It follows a reading of LocalAI's source from v4.1.3 to v4.9.0, not a capture, and covers chat. `--copies` is how often
its llama.cpp backend sends the first token. With `--leaks`, that backend has no parser for the model's reasoning.
Every `response_format` is ignored, as LocalAI ignores one with `$ref`. A tool with `strict` forces a call. With
`--go-template`, `tool_choice: required` selects the tool of that name, and so none. A POST to /loading, which is not
LocalAI's, makes it as it is while it preloads models.
"""

import argparse
import json
import time
import uuid

from aiohttp import ClientSession, TCPConnector, web

NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
PUBLIC = ("/healthz", "/readyz", "/.well-known/localai.json")


class LocalAI:
    def __init__(self, options):
        self.options = options
        self.release = tuple(map(int, options.version.removeprefix("v").split(".")))
        self.received = []
        self.is_loading = False

    def since(self, *release):
        return self.release >= release

    async def handle(self, request):
        key, version = self.options.key, {"version": self.options.version}
        self.is_loading |= request.path == "/loading"
        if self.is_loading and request.path == "/readyz":
            return failure(503, "starting")
        if key and request.path not in PUBLIC and request.headers.get("Authorization") != f"Bearer {key}":
            return failure(401, "An authentication key is required")
        if request.path == "/v1/chat/completions":
            return await self.chat(request)
        known = {
            "/healthz": {},
            "/readyz": {},
            "/.well-known/localai.json": version,
            "/version": version,
            "/v1/models": {"object": "list", "data": [{"id": "any", "object": "model"}]},
            "/received": self.received,  # not LocalAI's
        }
        return web.json_response(known[request.path]) if request.path in known else failure(404, "Resource not found")

    def for_backend(self, asked):
        known = ["messages", "tools", "grammar", "temperature", "max_tokens", "stop", "seed", "stream", "logit_bias"]
        body = {key: asked[key] for key in known if key in asked}
        body |= {"timings_per_token": True, "parallel_tool_calls": True, "stream_options": {"include_usage": True}}
        if self.since(4, 3, 2) and "max_completion_tokens" in asked:
            body["max_tokens"] = asked["max_completion_tokens"]
        if self.since(4, 2, 4) and (choice := asked.get("tool_choice")):
            body["tool_choice"] = choice if isinstance(choice, str) else "required"
        if self.options.go_template and asked.get("tool_choice") == "required":
            body = {key: each for key, each in body.items() if key not in ("tools", "tool_choice")}
        elif any(each["function"].get("strict") for each in body.get("tools", ())):
            body["tool_choice"] = "required"
        if "grammar" in body:
            body.pop("tools", None)
        if self.options.leaks:
            body["reasoning_format"] = "none"
        variables = {key: {"true": True, "false": False}.get(each, each) for key, each in asked["metadata"].items()}
        if not self.since(4, 5, 0):
            variables = {key: each for key, each in variables.items() if key == "enable_thinking"}
        if self.since(4, 3, 5) and asked.get("reasoning_effort") == "none":
            variables["enable_thinking"] = False
        return body | {"chat_template_kwargs": variables}

    async def chat(self, request):
        asked = {"metadata": {}} | await request.json()
        self.received.append(asked)
        if not all(isinstance(value, str) for value in asked["metadata"].values()):
            return failure(400, "failed parsing request body")
        if asked.get("model", "any") != "any":
            return failure(404, f"model {asked['model']!r} not found")
        head = {"created": int(time.time()), "id": str(uuid.uuid4()), "model": asked.get("model")}
        async with (
            ClientSession(self.options.backend, connector=TCPConnector(force_close=True)) as client,
            client.post("/v1/chat/completions", json=self.for_backend(asked)) as upstream,
        ):
            if asked.get("stream"):
                return await self.stream(request, asked, head, upstream)
            reply = await upstream.json()
        if "error" in reply:
            return failure(500, reply["error"]["message"])
        said = reply["choices"][0]["message"]
        calls = [call | {"index": 0, "id": head["id"]} for call in said.get("tool_calls", [])]
        message = {"role": "assistant"} | self.renamed(said, True) | ({"tool_calls": calls} if calls else {})
        choice = {"index": 0, "message": message, "finish_reason": self.reason(asked, calls, reply["usage"])}
        return web.json_response(head | {"object": "chat.completion", "choices": [choice], "usage": reply["usage"]})

    async def stream(self, request, asked, head, upstream):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)

        async def send(data):
            await response.write(f"data: {json.dumps(data)}\n\n".replace("<", "\\u003c").encode())

        async def chunk(delta, finish=None, usage=NO_USAGE):
            choices = [{"index": 0, "finish_reason": finish, "delta": {"content": None} | delta}]
            counted = {} if self.since(4, 2, 5) else {"usage": usage}
            await send(head | {"object": "chat.completion.chunk", "choices": choices} | counted)

        await chunk({"role": "assistant"})
        if upstream.status != 200:
            message = (await upstream.json())["error"]["message"]
            await send({"error": {"code": "server_error", "message": message, "type": "server_error"}})
        else:
            calls, usage = await self.text(upstream, "tools" in asked, chunk)
            for index, call in calls.items():
                call_id = f"{head['id']}-{index}" if self.since(4, 2, 0) else head["id"]
                for function in (call | {"arguments": ""}, {"arguments": call["arguments"]}):
                    part = {"index": index, "id": call_id, "type": "function", "function": function}
                    await chunk({"role": "assistant", "tool_calls": [part]})
            await chunk({}, self.reason(asked, calls, usage), NO_USAGE if calls else usage)
            if self.since(4, 2, 5) and asked.get("stream_options", {}).get("include_usage"):
                await send(head | {"object": "chat.completion.chunk", "choices": [], "usage": usage})
        await response.write(b"data: [DONE]\n\n")
        return response

    async def text(self, upstream, has_tools, chunk):
        """The chunk after the role is the backend's own role element: empty, or filled with the first token."""
        calls, usage, is_first = {}, NO_USAGE, True
        async for line in upstream.content:
            event = json.loads(line[5:]) if line.startswith(b"data: {") else {}
            usage = event.get("usage") or usage
            for choice in event.get("choices", []):
                delta = self.renamed(choice["delta"], is_first)
                if any(delta.values()):
                    is_hidden = self.since(4, 3, 2) and not has_tools and "reasoning" not in delta
                    is_token_one = event.get("timings", {}).get("predicted_n") == 1
                    if is_first and is_token_one and self.options.copies > 1 and not is_hidden:
                        for _ in range(self.options.copies - 1):
                            await chunk(delta)
                    elif is_first and not has_tools:
                        await chunk({})
                    is_first = False
                    await chunk(delta)
                for part in choice["delta"].get("tool_calls", []):
                    call = calls.setdefault(part["index"], {"name": part["function"].get("name"), "arguments": ""})
                    call["arguments"] += part["function"].get("arguments", "")
        return calls, usage

    def renamed(self, message, is_first):
        content, reasoning = message.get("content") or "", message.get("reasoning_content")
        if self.options.leaks and is_first:  # llama-server repeats the opener that the prompt ends on
            content = content.removeprefix("<think>\n")
        return {"content": content or None} | ({"reasoning": reasoning} if reasoning else {})

    def reason(self, asked, calls, usage):
        is_cut = self.since(4, 5, 6) and usage["completion_tokens"] >= asked.get("max_tokens", float("inf"))
        return "length" if is_cut else "tool_calls" if calls else "stop"


def failure(status, message):
    return web.json_response({"error": {"code": status, "message": message, "type": ""}}, status=status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("backend")
    parser.add_argument("version")
    parser.add_argument("--copies", type=int, default=1)
    parser.add_argument("--leaks", action="store_true")
    parser.add_argument("--key")
    parser.add_argument("--go-template", action="store_true")
    parser.add_argument("--port", type=int)
    arguments = parser.parse_args()
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", LocalAI(arguments).handle)
    web.run_app(app, host="127.0.0.1", port=arguments.port, handler_cancellation=True, shutdown_timeout=0)
