"""`tiercron items`: what a job's `only_new` inputs remember."""

from collections.abc import Sequence
from shlex import quote

import click

from tiercron.cli.common import home_root, json_option, print_json, print_table, say
from tiercron.cli.history import known_job
from tiercron.cli.records import pass_on_mark, pass_on_marks
from tiercron.cli.statuses import COLOURS
from tiercron.config.catalog import Watcher
from tiercron.core.clock import iso
from tiercron.core.errors import UsageError
from tiercron.runs.prepared import PreparedJob
from tiercron.store import items as stored
from tiercron.store import runs
from tiercron.store.database import Database
from tiercron.store.wording import short_time


@click.command()
@click.argument("name", metavar="JOB")
@click.option("--status", type=click.Choice(stored.STATUSES), help="Only those of this status.")
@click.option("--tools-failed", is_flag=True, help="Only those done without working tools.")
@click.option("--forget", "keys", metavar="KEY", multiple=True, help="Make this item new again.")
@click.option("--forget-all", is_flag=True, help="Make all the chosen items new again.")
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True)
@json_option
def items(
    name: str,
    status: str | None,
    tools_failed: bool,
    keys: Sequence[str],
    forget_all: bool,
    limit: int,
    as_json: bool,
) -> None:
    """List the items that a job has done or could not do, or have it do some again."""
    narrowed = status or tools_failed
    if forget_all and not narrowed:
        why = "with `--status done`, all is done and sent again"
        raise UsageError(f"--forget-all needs --status or --tools-failed; {why}")
    if keys and narrowed:
        raise UsageError("--forget KEY cannot be combined with --status or --tools-failed")
    catalog = Watcher(home_root()).catalog
    home, zone = catalog.home, catalog.home.settings.timezone
    with Database.of(home) as database:
        name = known_job(home, database, name)
        job = catalog.jobs.get(name)
        recipe = PreparedJob.of(home.settings, job).item_recipe if job else None
        chosen = stored.Selection(name, recipe, status, tools_failed)
        if keys or forget_all:
            if forget_all:
                count = database.write(stored.forget_all, chosen)
            else:
                count = database.write(stored.forget, name, keys)
            again = "A run does each again if its source still lists it."
            print_json({"forgotten": count}) if as_json else say(f"Forgot {count:,}. {again}")
            return
        counts = database.read(stored.counts, chosen._replace(status=None))
        found = database.read(stored.listed, chosen, limit)
        if found and job and job.sensitive:  # Its items are kept for longer than their runs.
            pass_on_mark(database, f"the items of {name}")
        ids = {item.run_id for item, _ in found}
        pass_on_marks(database, database.read(runs.summaries, "id IN :ids", ids=ids))
    if as_json:
        listed = [
            {"input": item.input, "key": item.key, "status": state, "tries": item.tries}
            | {"cause": item.reason, "run": item.run_id, "at": iso(item.at, zone)}
            for item, state in found
        ]
        print_json({"job": name, "counts": counts, "items": listed})
        return
    if tools_failed and not any(counts.values()):
        say(f"{name} remembers no item whose tools failed.")
        return
    if not any(counts.values()):
        remembers = not job or any(spec.only_new for spec in job.inputs.values())
        why = "no run has done one yet" if remembers else "none of its inputs has `only_new`"
        say(f"{name} remembers no items: {why}.")
        return
    say(f"{name}: " + ", ".join(f"{count:,} {state}" for state, count in counts.items() if count))
    if not found:
        say(f"No item is {status}.")
        return
    say()
    print_table(
        ("Key", "Input", "Status", "Tries", "Run", "At", "Cause"),
        (
            (
                *(item.key, item.input, (state, COLOURS.get(state, "red"))),
                "" if item.recipe == stored.ACTED else str(item.tries or ""),
                *(str(item.run_id), short_time(item.at, zone), item.reason or ""),
            )
            for item, state in found
        ),
    )
    if (more := (counts[status] if status else sum(counts.values())) - len(found)) > 0:
        say(f"And {more:,} more: `--limit` lists more.")
    held = [item.run_id for item, _ in found if item.recipe == stored.ACTED]
    if held:
        fix = f"`tiercron retry {held[0]}` finishes that run's"
        say(f"\nAn agent has acted on some items. {fix}; forgetting one may repeat the action.")
    elif counts[stored.SET_ASIDE]:
        retry = f"tiercron items {quote(name)} --status set-aside --forget-all"
        say(f"\nNo run tries an item that is set aside, until you edit the job or run `{retry}`.")
