"""A slow link to a loopback port: `python -m benchmarks.proxy PORT TO ROUND_TRIP BITS_A_SECOND`."""

import asyncio
import sys
import time
from contextlib import suppress

_PACKET = 16_384
_CREDIT = 0.02
"""Seconds that a link may make up for, since every sleep lasts a little too long."""


class Direction:
    """All connections share its bandwidth."""

    def __init__(self, delay: float, bits_a_second: float) -> None:
        self._delay, self._bits_a_second = delay, bits_a_second
        self._free_at = 0.0

    async def carry(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        later = asyncio.get_running_loop().call_later
        with suppress(ConnectionError):
            while packet := await source.read(_PACKET):
                now = time.monotonic()
                self._free_at = max(self._free_at, now - _CREDIT)
                self._free_at += 8 * len(packet) / self._bits_a_second
                await asyncio.sleep(self._free_at - now)
                later(self._delay, sink.write, packet)
                await sink.drain()
        later(self._delay, sink.close)


async def main(port: int, to: int, round_trip: float, bits_a_second: float) -> None:
    # One direction takes all the delay, so that a timer's lateness is added only once.
    out, back = Direction(round_trip, bits_a_second), Direction(0, bits_a_second)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", to)
        await asyncio.gather(out.carry(reader, far_writer), back.carry(far_reader, writer))

    await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4])))
