import asyncio
import signal

from tiercron.core.signals import on_signal


async def test_a_signal_is_heard_while_other_threads_flood_the_loop():
    heard, before = asyncio.Event(), signal.getsignal(signal.SIGUSR1)
    with on_signal(signal.SIGUSR1, heard.set):
        for _ in range(10_000):
            asyncio.get_running_loop().call_soon_threadsafe(int)
        signal.raise_signal(signal.SIGUSR1)
        await asyncio.wait_for(heard.wait(), 10)
    assert signal.getsignal(signal.SIGUSR1) == before
