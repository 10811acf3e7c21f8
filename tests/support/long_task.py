"""A stand-in for llama-server, whose model writes twelve long files through an agent's shell tool.

    python -m tests.support.long_task FOLDER TOKENS_OF_A_STEP --port PORT

A scripted GGUF takes one token for each byte, so an agent's first prompt alone would fill its context. Here a token has
four characters, as agents assume. The model sees how far it is by the files in FOLDER.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path

from aiohttp import web

from tests.support import tools

CONTEXT, STEPS, DONE = 45056, 12, "All twelve files are written."
SHELLS = {"Bash": "command", "bash": "command", "exec_command": "cmd", "shell_command": "command"}


def text_of(step, tokens):
    return " ".join(f"{step:02}x{word:04}" for word in range(tokens // 2))


class LongTask:
    def __init__(self, folder, tokens):
        self.folder, self.tokens, self.counts = folder, tokens, Counter()

    def said_to(self, prompt):
        shell = next((name for name in SHELLS if f'"name": "{name}"' in prompt), None)
        last = prompt.rpartition("<|im_start|>user")[2]
        if not shell or re.search(r"(create|write|provide)[^.]{0,60}summary", last, re.IGNORECASE):
            self.counts["summaries"] += "summary" in prompt
            return "<summary>The task is to write twelve files. Some are written; go on with the next.</summary>"
        step = len(list(self.folder.glob("step-*")))
        if step == STEPS:
            return DONE
        arguments = {SHELLS[shell]: f"echo {text_of(step, self.tokens)} > step-{step}"}
        if '"required": ["command", "description"]' in prompt:
            arguments["description"] = "Write a file"
        return f"Step {step}.\n<tool_call>\n{json.dumps({'name': shell, 'arguments': arguments})}\n</tool_call>"

    async def handle(self, request):
        if request.path == "/completion":
            return await self.complete(await request.json())
        if request.path == "/tokenize":
            body = await request.json()
            return web.json_response({"tokens": [] if body.get("with_pieces") else [0] * (len(body["content"]) // 4)})
        props = {"chat_template": tools.template(tools.QWEN25), "default_generation_settings": {"n_ctx": CONTEXT}}
        known = {"/props": props, "/v1/models": {"data": [{"id": "writer"}]}, "/health": {}, "/counts": self.counts}
        return web.json_response(known.get(request.path), status=200 if request.path in known else 404)

    async def complete(self, body):
        prompt = body["prompt"]
        prompt = prompt if isinstance(prompt, str) else "".join(each for each in prompt if isinstance(each, str))
        size = len(prompt) // 4
        if size >= CONTEXT:
            self.counts["refused"] += 1
            error = {"type": "exceed_context_size_error", "n_prompt_tokens": size, "n_ctx": CONTEXT}
            return web.json_response({"error": error}, status=400)
        text, room = self.said_to(prompt), min(CONTEXT - size, body.get("n_predict", CONTEXT))
        is_cut, text = len(text) > 4 * room, text[: 4 * room]
        self.counts.update(requests=1, cut=is_cut, written=len(text) // 4)
        events = [{"content": text[at : at + 400]} for at in range(0, len(text), 400)]
        events.append({"stop": True, "stop_type": "limit" if is_cut else "eos"})
        counts = {"tokens_evaluated": size, "tokens_predicted": len(text) // 4}
        return web.Response(text="".join(f"data: {json.dumps(event | counts)}\n\n" for event in events))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("tokens", type=int)
    parser.add_argument("--port", type=int)
    options = parser.parse_args()
    app = web.Application(client_max_size=1 << 26)
    app.router.add_route("*", "/{path:.*}", LongTask(options.folder, options.tokens).handle)
    web.run_app(app, host="127.0.0.1", port=options.port, shutdown_timeout=0)
