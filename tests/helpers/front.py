"""front.py UPSTREAM TOKEN: a proxy on loopback that adds a bearer token, and prints its port.

Before an API server it also stands in for the kubelet (logs, exec) and the metrics API, which the lab lacks.
"""

import asyncio
import json
import socket
import sys

from aiohttp import ClientSession, TCPConnector, web

upstream, token = sys.argv[1:3]


async def logs(request):
    lines = [f"{request.query.get('container')} line {number}\n" for number in range(1, 3001)]
    return web.Response(text="".join(lines[-int(request.query.get("tailLines", 3000)) :]))


async def execute(request):
    channel = web.WebSocketResponse(protocols=["v5.channel.k8s.io", "v4.channel.k8s.io"])
    await channel.prepare(request)
    words = request.query.getall("command")
    await channel.send_bytes(b"\x01" + json.dumps(words).encode() + b"\n")
    await channel.send_bytes(b"\x02a warning\n")
    failure = {"status": "Failure", "details": {"causes": [{"reason": "ExitCode", "message": "3"}]}}
    await channel.send_bytes(b"\x03" + json.dumps(failure if words == ["false"] else {"status": "Success"}).encode())
    await channel.close()
    return channel


async def metrics(request):
    usage = [{"name": "app", "usage": {"cpu": "1500001n", "memory": "20480Ki"}}]
    item = {"metadata": {"name": "api-0", "namespace": request.match_info["namespace"]}, "containers": usage}
    return web.json_response({"kind": "PodMetricsList", "items": [item]})


async def forward(request):
    headers = {name: value for name, value in request.headers.items() if name.lower() != "content-length"}
    headers["Authorization"] = f"Bearer {token}"
    async with (
        ClientSession(
            connector=TCPConnector(ssl=False), auto_decompress=False, skip_auto_headers=["Accept-Encoding"]
        ) as session,
        session.request(
            request.method, upstream + request.raw_path, headers=headers, data=await request.read() or None
        ) as answer,
    ):
        response = web.StreamResponse(status=answer.status, headers=answer.headers)
        await response.prepare(request)
        async for chunk in answer.content.iter_any():
            await response.write(chunk)
        return response


async def main():
    app = web.Application()
    app.router.add_get("/api/v1/namespaces/{namespace}/pods/{name}/log", logs)
    app.router.add_route("*", "/api/v1/namespaces/{namespace}/pods/{name}/exec", execute)
    app.router.add_get("/apis/metrics.k8s.io/v1beta1/namespaces/{namespace}/pods", metrics)
    app.router.add_route("*", "/{path:.*}", forward)
    listener = socket.create_server(("127.0.0.1", 0))
    runner = web.AppRunner(app)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    print(listener.getsockname()[1], flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
