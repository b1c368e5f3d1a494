"""A wrong setting gets a suggestion only if that is likely what was meant."""

import re

import pytest

from tiercron.config.job import Job
from tiercron.config.settings import Settings
from tiercron.config.validation import validate

MEANT = {
    Job: {
        "schedule": "schedual shedule Schedule cron time timer interval every",
        "prompt": "promt prompts pormpt",
        "model": "modle model_name",
        "tier": "teir tiers",
        "timeout": "timout time_out",
        "timezone": "time-zone tz",
        "for_each": "forEach foreach for-each",
        "deliver": "delivery deliver_to output",
        "description": "desc descripton",
        "json_schema": "schema",
        "system": "system_prompt",
        "max_turns": "max_turn max_steps",
        "command": "comand run script",
        "env": "environment",
        "alerts": "alert notify",
        None: "trigger triggers retries steps tags priority limit provider context memory files "
        "url owner secrets disabled label type user message format condition cwd filter hosts",
    },
    Settings: {
        "providers": "provider provdiers",
        "database": "databse db",
        "mcp_servers": "mcp mcpServers",
        "retention": "retension",
        "retry": "retries",
        None: "trigger cron logging port host debug cache proxy keys timeout workers server auth",
    },
}


@pytest.mark.parametrize("model", MEANT)
def test_suggestions(model):
    def offered(name):
        faults = []
        validate(model, {"name": "job", name: "x"} if model is Job else {name: "x"}, None, faults)
        found = re.search(r"^unknown setting(?:; did you mean '(.*)'\?)?", dict(faults)[name,])
        return found[1]

    wanted = {name: meant for meant, names in MEANT[model].items() for name in names.split()}
    assert {name: offered(name) for name in wanted} == wanted


@pytest.mark.parametrize("name", ["disabled", "paused"])
def test_a_guess_at_turning_a_job_off_is_told_the_way(name):
    faults = []
    validate(Job, {"name": "job", name: "true"}, None, faults)
    assert "`enabled: false`" in dict(faults)[name,]
