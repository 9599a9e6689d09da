"""Starts a worker process on this machine, and passes packets over its pipes."""

import asyncio
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Self

_KEPT_STDERR_BYTES = 4000
_LAST_WORDS_SECONDS = 1.0


def framed(packet: bytes) -> bytes:
    return len(packet).to_bytes(4) + packet


async def read_packets(stream: asyncio.StreamReader, take: Callable[[bytes], None]) -> None:
    """Pass on each packet until the stream ends."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            take(await stream.readexactly(int.from_bytes(await stream.readexactly(4))))


class WorkerProcess:
    """If the process that started it dies, the worker sees its input end, and stops."""

    @classmethod
    async def start(
        cls,
        session: str,
        on_packet: Callable[[bytes], None],
        on_exit: Callable[[str], None],
        env: Mapping[str, str] | None = None,
    ) -> Self:
        """`session` is a random word that one host's workers on one node share. It names their folder.

        `on_exit` is called once, with the reason, when the worker and all its commands are gone.
        """
        # Ray kills an actor's direct children when the actor ends. That hits only the shell, so the guardian
        # lives to clear up.
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", '"$@"; exit', "sh"),
            *(sys.executable, "-P", "-m", f"{__package__}.worker", session),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=env,
            start_new_session=True,
            limit=2**20,
        )
        return cls(process, on_packet, on_exit)

    def __init__(
        self,
        process: asyncio.subprocess.Process,
        on_packet: Callable[[bytes], None],
        on_exit: Callable[[str], None],
    ) -> None:
        assert process.stdin
        self._process, self._input = process, process.stdin
        self._stderr = b""
        self._watching = asyncio.create_task(self._watch(on_packet, on_exit))

    def send(self, packet: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(framed(packet))

    async def stop(self) -> None:
        """Return once the worker, its commands and its folder are gone."""
        self._hang_up()
        await asyncio.shield(self._watching)

    def _hang_up(self) -> None:
        if not self._input.is_closing():
            # Not `close`, which would wait for a stuck worker to read what is left.
            self._input.transport.abort()

    async def _watch(self, on_packet: Callable[[bytes], None], on_exit: Callable[[str], None]) -> None:
        assert self._process.stdout
        listening = asyncio.create_task(self._keep_stderr())
        try:
            await read_packets(self._process.stdout, on_packet)
            self._hang_up()
            await asyncio.wait([listening], timeout=_LAST_WORDS_SECONDS)
            await self._process.wait()
        finally:
            self._hang_up()
            listening.cancel()
        lines = self._stderr.decode(errors="replace").strip().splitlines()
        on_exit(lines[-1].strip() if lines else "its process ended")

    async def _keep_stderr(self) -> None:
        assert self._process.stderr
        while data := await self._process.stderr.read(2**16):
            self._stderr = (self._stderr + data)[-_KEPT_STDERR_BYTES:]
