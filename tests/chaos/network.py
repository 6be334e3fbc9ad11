"""The way to Redis: a port for each host, whose link can be slowed or cut."""

import asyncio
import math
import time
from contextlib import suppress

from qitos.core.loop import BackgroundLoop

_PACKET = 16_384


class Link:
    """Its settings can change at any time, and bytes keep their order."""

    def __init__(self, network):
        self._network = network
        self.url = ""
        self.restore()
        self._free_at = {"out": 0.0, "back": 0.0}

    def restore(self):
        self.delay, self.bits_a_second, self.cut = 0, math.inf, False

    async def connect(self, reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection(
                "127.0.0.1", self._network.target
            )
            await asyncio.gather(
                self._carry("out", reader, far_writer), self._carry("back", far_reader, writer)
            )
        writer.close()

    async def _carry(self, direction, source, sink):
        on_the_wire = asyncio.Queue(64)
        delivering = asyncio.create_task(self._deliver(on_the_wire, sink))
        with suppress(OSError):
            while packet := await source.read(_PACKET):
                sent = max(self._free_at[direction], time.monotonic())
                self._free_at[direction] = sent = sent + 8 * len(packet) / self.bits_a_second
                await on_the_wire.put((sent + self.delay, packet))
                if (wait := sent - time.monotonic()) > 0:  # So connections take turns.
                    await asyncio.sleep(wait)
        await on_the_wire.put(None)
        await delivering

    async def _deliver(self, on_the_wire, sink):
        try:
            while item := await on_the_wire.get():
                due, packet = item
                while self.cut or time.monotonic() < due:
                    await asyncio.sleep(0.02)
                with suppress(OSError):
                    if not sink.is_closing():
                        sink.write(packet)
                        await sink.drain()
        finally:
            sink.close()


class Network:
    def __init__(self, target):
        self.target = target
        """The port that new connections reach. Open ones stay where they are."""
        self._loop = BackgroundLoop("chaos-network")
        self._servers = []

    def link(self):
        link = Link(self)
        self._servers.append(self._loop.run(asyncio.start_server(link.connect, "127.0.0.1", 0)))
        link.url = f"redis://127.0.0.1:{self._servers[-1].sockets[0].getsockname()[1]}/0"
        return link

    def close(self):
        self._loop.run(self._stop())
        self._loop.close()

    async def _stop(self):
        for server in self._servers:
            server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
