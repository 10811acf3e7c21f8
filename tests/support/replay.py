"""A backend with llama-server's protocol, more slots than two cores could fill, and every fault on request.

    python -m tests.support.replay --port PORT

The prompt is an order: `say NAME COUNT [PAUSE [WIDTH]]`, `meet NAME PARTY`, or a fault and the tokens before it.
"""

import argparse
import asyncio
import json
import socket
import struct
from collections import defaultdict

from aiohttp import web

SLOTS = 600


def words(name, count, width=0):
    return [f"{name}:{number} ".ljust(width) for number in range(count)]


class Replay:
    def __init__(self):
        self.open = 0
        self.health_blocks = False
        self._parties = defaultdict(list)

    async def handle(self, request):
        if request.path == "/completion":
            self.open += 1
            try:
                return await self.complete(request, *(await request.json())["prompt"].split())
            finally:
                self.open -= 1
        if request.path == "/health" and self.health_blocks and self.open:
            await asyncio.Future()
        self.health_blocks |= request.path == "/block-health"
        props = {"chat_template": "{{ messages[-1].content }}", "total_slots": SLOTS}
        known = {"/props": props, "/v1/models": {"data": [{"id": "replay"}]}, "/health": {}, "/open": self.open}
        return web.json_response(known.get(request.path), status=200 if request.path in known else 404)

    async def complete(self, request, order, name, count, pause="0", width="0"):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

        async def send(**event):
            await response.prepare(request)
            await response.write(f"data: {json.dumps(event)}\n\n".encode())

        texts = words(name, 20 if order == "meet" else int(count), int(width))
        for number, text in enumerate(texts):
            await send(content=text, tokens_predicted=number + 1, tokens_evaluated=5)
            if order == "meet" and not number:
                await self.meet(int(count))
            await asyncio.sleep(float(pause))
        if order == "hang":
            await asyncio.Future()
        elif order == "reset":
            request.transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
            request.transport.abort()
        elif order == "garbage":
            request.transport.write(b"\x00\xff\xfe not HTTP\r\n\r\n")
            request.transport.close()
        else:
            await send(stop=True, stop_type="eos", tokens_predicted=len(texts), tokens_evaluated=5)
        return response

    async def meet(self, size):
        """Nobody goes on until that many streams are open."""
        party = self._parties[size]
        party.append(asyncio.Event())
        if len(party) == size:
            for event in self._parties.pop(size):
                event.set()
        await party[-1].wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", Replay().handle)
    options = {"handler_cancellation": True, "shutdown_timeout": 0, "backlog": 2048}
    web.run_app(app, host="127.0.0.1", port=parser.parse_args().port, **options)
