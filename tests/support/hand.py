"""The commands that run a job, in virtual time."""

from tiercron.config.catalog import load_job
from tiercron.runs.by_hand import Session
from tiercron.runs.runner import ByHand
from tiercron.store import confirmations, runs


class Hand:
    def __init__(self, engine, force=False):
        self.runtime = engine.runtime
        self._session = Session(engine, ByHand(0, True, print, force), runs_followers=True)

    def job(self, name="job"):
        return load_job(self.runtime.home, name)

    async def _ended(self, started):
        return [await self.runtime.store.read(runs.get, run_id) for run_id in await started]

    async def run(self, name="job", slot=None, trial=False, **given):
        return (await self._ended(self._session.run(self.job(name), slot, given, trial=trial)))[0]

    async def retry(self, run_id, fresh=False, name="job"):
        return (await self._ended(self._session.retry(run_id, self.job(name), fresh)))[0]

    async def replay(self, run):
        return (await self._ended(self._session.replay(run, self.job())))[0]

    async def backfill(self, first, last):
        return await self._ended(self._session.backfill(self.job(), first, last, lambda *_: None))

    async def decide(self, run_id, approved):
        await self.runtime.store.write(confirmations.decide, run_id, approved, self.runtime.clock())
        return (await self._ended(self._session.go_on(run_id, self.job())))[0]
