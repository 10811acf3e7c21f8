"""The least that a gateway on aiohttp can do: copy bytes, and look at none.

python bare_relay.py BACKEND_URL --port PORT
"""

import sys

import uvloop
from aiohttp import ClientSession, TCPConnector, web


async def application(backend: str) -> web.Application:
    client = ClientSession(backend, connector=TCPConnector(force_close=True, limit=0))

    async def copy(request: web.Request) -> web.StreamResponse:
        async with client.request(request.method, request.path, data=await request.read()) as upstream:
            response = web.StreamResponse(status=upstream.status)
            await response.prepare(request)
            async for data in upstream.content.iter_any():
                await response.write(data)
            return response

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", copy)
    return app


if __name__ == "__main__":
    options = {"access_log": None, "handler_cancellation": True, "backlog": 1024, "loop": uvloop.new_event_loop()}
    web.run_app(application(sys.argv[1]), host="127.0.0.1", port=int(sys.argv[3]), **options)
