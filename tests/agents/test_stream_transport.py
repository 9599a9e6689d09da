"""The HTTP client keeps what httpx's own transport gives: proxies, certificates, errors and every byte."""

import asyncio
import contextlib
import ssl
import subprocess

import httpx2
import pytest

from callboard.agents.model.stream import transport
from callboard.agents.model.stream.http_client import ModelHttpClient
from callboard.agents.model.stream.transport import pause_between_reads
from support.steady_loop import run_steadily

HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
CHUNK, END = b"1\r\nx\r\n", b"0\r\n\r\n"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", path, "-out", path], check=True, capture_output=True)
    return path


@contextlib.asynccontextmanager
async def serving(respond, certificate=None):
    """Yield the URL, and each connection's list of request heads."""
    connections, tls = [], None
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)

    async def serve(reader, writer):
        connections.append(heads := [])
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError, asyncio.CancelledError):
            while True:
                heads.append(await reader.readuntil(b"\r\n\r\n"))
                await respond(writer)

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)) as server:
        yield f"http{'s' * bool(tls)}://127.0.0.1:{server.sockets[0].getsockname()[1]}", connections


async def whole(writer):
    writer.write(HEAD + CHUNK + END)


def test_a_connection_is_reused_and_a_login_in_the_url_is_sent():
    async def check():
        async with serving(whole) as (url, connections), ModelHttpClient() as client:
            for _ in range(2):
                assert (await client.get(url.replace("//", "//a:b@") + "/a%2Fb:c?d=e%2Cf")).text == "x"
        [[first, _]] = connections
        assert first.startswith(b"GET /a%2Fb:c?d=e%2Cf ")
        assert b"Basic YTpi" in first

    asyncio.run(check())


@pytest.mark.parametrize("exempt", [False, True])
def test_the_environment_chooses_a_proxy(exempt, monkeypatch):
    async def check():
        async with serving(whole) as (url, direct), serving(whole) as (proxy, proxied):
            monkeypatch.setenv("HTTP_PROXY", proxy)
            monkeypatch.setenv("NO_PROXY", "127.0.0.1" * exempt)
            async with ModelHttpClient() as client:
                await client.get(url)
        assert (len(direct), len(proxied)) == (exempt, not exempt)

    asyncio.run(check())


def test_only_a_certificate_that_the_environment_trusts_is_accepted(certificate, monkeypatch):
    async def check():
        async with serving(whole, certificate) as (url, _):
            async with ModelHttpClient() as client:
                with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
                    await client.get(url)
            monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
            async with ModelHttpClient() as client:
                assert (await client.get(url)).text == "x"

    asyncio.run(check())


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("broken", [False, True])
def test_what_arrives_during_a_pause_is_read_at_once(secure, broken, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    paused = asyncio.Event()
    monkeypatch.setattr(transport, "pause_between_reads", lambda *_: paused.set() or 0.1)

    async def respond(writer):
        writer.write(HEAD + CHUNK)
        await paused.wait()
        for _ in range(20):
            writer.write(CHUNK)
        writer.close() if broken else writer.write(END)

    async def check():
        reads = []
        async with serving(respond, secure and certificate) as (url, _), ModelHttpClient() as client:
            with pytest.raises(httpx2.ReadError) if broken else contextlib.nullcontext():
                async with client.stream("GET", url) as response:
                    async for data in response.aiter_bytes():
                        reads.append(data)
        assert reads == [b"x", b"x" * 20]

    asyncio.run(check())


@pytest.mark.parametrize(
    ("sent", "upload", "error"),
    [
        (b"", 0, httpx2.ReadTimeout),
        (b"", 30_000_000, httpx2.ReadTimeout),
        (HEAD + CHUNK, 0, httpx2.ReadTimeout),
        (b"Not HTTP\r\n\r\n", 0, httpx2.ReadError),
        (HEAD + b"not a length\r\n", 0, httpx2.ReadError),
    ],
)
def test_a_silent_or_garbled_server_gives_one_of_httpxs_errors(sent, upload, error):
    async def respond(writer):
        writer.write(sent)
        await asyncio.Event().wait()

    async def check():
        timeout = httpx2.Timeout(0.05 if error is httpx2.ReadTimeout else 30, connect=None)
        async with serving(respond) as (url, _), ModelHttpClient() as client:
            with pytest.raises(error):
                await client.post(url, content=bytes(upload), timeout=timeout)

    asyncio.run(check())


def test_pauses_grow_with_the_load_but_stay_short():
    assert pause_between_reads(1, age=60, idle_timeout=300) == 0
    assert pause_between_reads(500, age=0.01, idle_timeout=300) == 0
    assert 0.1 < pause_between_reads(35, age=60, idle_timeout=300) < 0.25
    assert pause_between_reads(500, age=60, idle_timeout=None) == 0.25
    assert pause_between_reads(500, age=60, idle_timeout=0.2) < 0.1


def test_a_body_that_turns_garbled_fails_instead_of_hanging():
    async def respond(writer):
        writer.write(HEAD + CHUNK)
        await reading.wait()
        writer.write(b"not a length\r\n")

    async def check():
        async with serving(respond) as (url, _), ModelHttpClient() as client:
            timeout = httpx2.Timeout(None, read=0.5)
            response = await client.send(client.build_request("GET", url, timeout=timeout), stream=True)
            reading.set()
            with pytest.raises((httpx2.ReadTimeout, httpx2.ReadError)):
                await asyncio.wait_for(response.aread(), 30)

    reading = asyncio.Event()
    run_steadily(check())
