"""The output of a job that runs a command or a plugin. It acts, so it is not repeatable."""

from functools import partial

from tiercron.core.errors import Failed
from tiercron.core.outcomes import OUTPUT, StepKind
from tiercron.core.process import command_output
from tiercron.core.redaction import redact
from tiercron.core.text import decode
from tiercron.llm.blocks import labelled
from tiercron.runs import templates
from tiercron.runs.inputs import file_marks, input_steps
from tiercron.runs.inputs.sources import Read
from tiercron.runs.job_run import JobRun, answer_document
from tiercron.runs.steps import StepNotes
from tiercron.store.blobs import Document


async def output(run: JobRun, digest: str) -> Document:
    job = run.job
    program = partial(_command, run, job.command) if job.command else partial(_plugin, run)

    async def work(notes: StepNotes) -> Document:
        try:
            result = await program(notes)
        except Failed as error:
            await _judge(run, error.output, "")
            raise
        await _judge(run, result["text"], result.get("stderr", ""))
        return result | {"text": redact(result["text"])}

    return await run.step(OUTPUT, StepKind.TOOL, work, digest=digest, repeatable=job.rerun)


async def _judge(run: JobRun, text: str, stderr: str) -> None:
    job, caller = run.job, run.caller
    if (text or stderr) and not caller.sensitive_reason:
        read, command = Read(text, stderr=stderr), job.command or job.args
        caller.sensitive_reason = await file_marks.of_read(run, "the output", read, command)
    await run.gateway.inspect(caller, text, job.agent, "the output")


async def _command(run: JobRun, command: str, notes: StepNotes) -> Document:
    notes.request = {"command": redact(command)}
    # Inputs come on stdin, never in the command line, so that no text becomes a shell word.
    texts = run.variables()["inputs"]
    stdin = labelled(texts) if len(texts) > 1 else "".join(texts.values())
    printed = await command_output(
        command,
        cwd=run.runtime.home.root,
        env=await input_steps.command_variables(run),
        timeout=run.job.timeout,
        stdin=stdin.encode(errors="replace"),
    )
    return {"text": decode(printed.stdout), "stderr": printed.stderr}


async def _plugin(run: JobRun, notes: StepNotes) -> Document:
    from tiercron.runs.plugins.host import pinned_chain, run_plugin, sent_as_steps

    job, plan = run.job, run.plan
    args = templates.build_prompt(job.args, run.variables()).strip()
    notes.request = {"plugin": job.plugin, "args": args}
    if run.row:
        run.caller.wait_until = run.caller.wait_until or run.row.deadline
    result = await run_plugin(
        run.gateway,
        run.caller,
        plan.bounds,
        job.plugin or "",
        args,
        chain=pinned_chain(run),
        env=job.env,
        timeout=job.timeout,
        send=sent_as_steps(run, OUTPUT),
    )
    return (answer_document(result.answer) if result.answer else {}) | {"text": result.output}
