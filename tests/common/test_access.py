"""The guard of both servers."""

import asyncio
import base64
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import Response

from murphy.common.access import Access, Guard

SIGNED = {"authorization": "Bearer sesame"}


def status(headers, path="/data", query="", other_hosts=(), address="127.0.0.1"):
    scope = {
        "type": "http",
        "path": path,
        "query_string": query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
        "server": (address, 8080),
    }
    sent = []

    async def send(message):
        sent.append(message)

    guard = Guard(Response(), Access("sesame", other_hosts), ["/health"], "Sign in.")
    asyncio.run(guard(scope, None, send))
    return sent[0]["status"]


def basic(pair):
    return {"authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def test_the_ways_to_give_the_token():
    for headers in (SIGNED, basic("me:sesame"), basic(":sesame"), basic("sesame:")):
        assert status(headers) == 200
    assert status({}, query="token=sesame") == status({}, "/health") == 200
    for headers in ({}, basic(":"), basic("sesame:x"), {"authorization": "sesame"}):
        assert status(headers) == 401
    assert status({}, "/health/") == status({}, "/health", "token=old") == 401


@pytest.mark.parametrize(
    "host", ["127.0.0.1:8080", "LocalHost:9000", "[::1]:9000", "127.0.0.2", socket.gethostname()]
)
def test_a_tunnel_may_change_the_port_and_the_name(host):
    assert status(SIGNED | {"host": host, "origin": f"http://{host}"}) == 200


@pytest.mark.parametrize(
    "host", ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "10.0.0.7", "["]
)
def test_a_foreign_host_is_refused_unless_it_is_allowed(host):
    assert status(SIGNED | {"host": host}) == status({"host": host}, "/health") == 400
    assert status(SIGNED | {"host": host}, other_hosts=None) == 200
    assert status({"host": host}, other_hosts=None) == 401


def test_a_load_balancer_and_its_health_checks_get_through():
    pool = {"other_hosts": ["Pool"], "address": "10.0.0.7"}
    assert status(SIGNED | {"host": "pool:80"}, **pool) == 200
    assert status({"host": "10.0.0.7:8080"}, "/health", **pool) == status({}, "/health") == 200


@pytest.mark.parametrize("origin", ["http://evil.example", "http://localhost:9", "null", ""])
def test_another_sites_page_is_refused(origin):
    headers = SIGNED | {"host": "localhost:8080", "origin": origin}
    assert status(headers) == status(headers, other_hosts=None) == 403
    assert status(headers | {"sec-fetch-site": "same-site"}) == 403
    assert status(headers | {"sec-fetch-site": "same-origin"}) == 200


ODD = st.text("[]:@/%= .1aé\0", max_size=8)


@given(st.sampled_from(["Bearer ", "Basic ", ""]), ODD, ODD, ODD)
def test_odd_headers_are_refused_without_an_error(scheme, value, host, query):
    headers = {"authorization": scheme + value}
    assert status(headers, query=f"token={query}") == 401
    assert status(headers | {"host": host}) in (400, 401)
