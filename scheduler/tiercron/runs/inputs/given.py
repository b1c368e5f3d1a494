"""Inputs that a person gives with `--input`, in place of those that the job would read."""

from collections.abc import Mapping
from pathlib import Path

from tiercron.config.job import FileInput, ImageInput, Input, Job
from tiercron.core.errors import Failed, UsageError
from tiercron.engine.assembly import Engine
from tiercron.runs.inputs import file_marks, input_steps, list_inputs
from tiercron.runs.inputs.sources import Read, read_source
from tiercron.runs.job_run import JobRun
from tiercron.store.blobs import Document


async def read_given(
    engine: Engine, job: Job, given: Mapping[str, Path | str], limit: int | None = None
) -> dict[str, Document]:
    """Results for input steps, by key, from a file or a text for each input."""
    runtime, results = engine.runtime, {}
    run = JobRun(runtime, engine.gateway, job, runtime.clock())
    run.items.limit = limit
    for name, source in given.items():
        if job.is_list(name):
            results[f"input/{name}"] = await _given_list(run, name, source)
            continue
        if isinstance(source, str):
            read = Read(source)
        elif not source.exists():
            raise UsageError(f"--input {name}: there is no file {source}")
        else:
            picture = isinstance(job.inputs.get(name), ImageInput)
            spec = ImageInput(image=str(source)) if picture else FileInput(file=str(source))
            try:
                read = await read_source(runtime.home, job, name, spec, runtime.clock())
            except Failed as error:
                raise UsageError(f"--{error}") from None
        inherited = await file_marks.of_read(run, f"input {name}", read)
        results[f"input/{name}"] = input_steps.as_document(read) | {"inherited": inherited}
    return results


async def _given_list(run: JobRun, name: str, given: Path | str) -> Document:
    """A file is read with the input's own `format`, `json_path`, `key` and `encoding`."""
    spec = run.job.inputs[name]
    source: Input | str
    if isinstance(given, str):
        source = given
    elif isinstance(spec, ImageInput):
        source = spec.model_copy(update={"image": str(given)})
    else:
        source = FileInput(
            file=str(given), **spec.model_dump(include=set(FileInput.model_fields) - {"file"})
        )
    try:
        await run.gateway.pools.keyring.learn_secrets()
        return await list_inputs.read(run, name, source, {}, None)
    except Failed as error:
        raise UsageError(f"--{error}") from None
