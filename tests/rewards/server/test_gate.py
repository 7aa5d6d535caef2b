"""The gate's patience with a request."""

import asyncio

import httpx
from fastapi import FastAPI

from murphy.rewards.server import gate


def test_a_stalled_body_ends_a_request_and_a_long_run_does_not(monkeypatch):
    monkeypatch.setattr(gate, "_STALL_SECONDS", 0.05)
    app = FastAPI()
    app.router.route_class = gate.LimitedRoute

    @app.post("/long")
    async def long_run():
        await asyncio.sleep(0.2)

    async def stalled():
        yield b"{"
        await asyncio.Event().wait()

    async def statuses():
        transport = httpx.ASGITransport(gate.Gate(app))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            answers = [await client.post("/long", content=body) for body in (b"{}", stalled())]
        return [answer.status_code for answer in answers]

    assert asyncio.run(statuses()) == [200, 408]
