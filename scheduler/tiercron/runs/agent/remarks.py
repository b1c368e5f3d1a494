"""What a step's work has to tell the owner is stored with its result, so a restart loses none."""

from tiercron.runs.job_run import JobRun
from tiercron.runs.steps import StepNotes, Work
from tiercron.store.blobs import Document


def keeping_remarks(run: JobRun, work: Work) -> Work:
    async def kept(step: StepNotes) -> Document:
        notes, notices = len(run.notes), len(run.notices)
        result = await work(step)
        new = {"notes": run.notes[notes:], "notices": run.notices[notices:]}
        return result | {name: texts for name, texts in new.items() if texts}

    return kept


def recall_remarks(run: JobRun, result: Document) -> None:
    for name, said in ("notes", run.notes), ("notices", run.notices):
        said += (text for text in result.get(name, ()) if text not in said)
