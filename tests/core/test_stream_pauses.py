"""Streams that are read in turns."""

import asyncio
from contextlib import ExitStack

import httpx
import pytest

from tiercron.core.http import Transport, read_body
from tiercron.core.stream_pauses import StreamPauses
from tiercron.drill.simulator import Response


def read(streams, arrivals, lag=0.0):
    """When one of so many streams ends, and how often it paused. Each read takes `lag`."""
    now, paused = 0.0, 0
    with ExitStack() as stack:
        pauses, *_ = [stack.enter_context(StreamPauses(lambda: now)) for _ in range(streams)]
        for arrival in arrivals:
            now = max(now + lag, arrival)
            pause = pauses.after_chunk()
            now, paused = now + pause, paused + bool(pause)
    return now, paused


TEN_SECONDS = [token * 0.02 for token in range(1, 501)]


@pytest.mark.parametrize(
    ("streams", "arrivals"),
    [(1, TEN_SECONDS), (20, TEN_SECONDS), (1000, [0.0] * 500), (1000, range(500))],
    ids=["alone", "a few", "all there at once", "slower than a pause"],
)
def test_a_reader_does_not_pause_where_that_gains_nothing(streams, arrivals):
    assert read(streams, arrivals) == (arrivals[-1], 0)


@pytest.mark.parametrize("streams", [64, 1000, 5000])
def test_pauses_end_a_stream_at_most_half_a_second_late(streams):
    end, paused = read(streams, TEN_SECONDS)
    assert paused >= 15 and 10 <= end <= 10.55


def test_an_overloaded_machine_still_reads_several_chunks_between_pauses():
    end, _ = read(64, [0.0] * 500, lag=0.02)
    assert end <= 1.25 * 500 * 0.02


async def test_many_paced_streams_arrive_whole(sim):
    events = "".join(f"data: {number}\n\n" for number in range(30))
    reply = Response(events, headers={"content-type": "text/event-stream"}, pace=0.015)
    url, transport = sim.route("/stream", reply), Transport({})

    async def get():
        response, body = (
            await transport.handle_async_request(httpx.Request("GET", url)),
            bytearray(),
        )
        await read_body(response, body, 2**20)
        return body.decode()

    assert await asyncio.gather(*(get() for _ in range(100))) == [events] * 100
