"""What a job remembers of its items moves to PostgreSQL, and the commands read it there."""

from tests.cli.test_items import triage
from tiercron.drill.simulator import Response


def test_items_are_moved_shown_retried_and_forgotten(postgres, folder):
    rows = [{"file": "out.csv", "append": True}]
    triage(folder, 3, deliver=rows)
    folder.cli("run", "job", code=1)
    folder.settings(database=postgres.create()).cli("copy-state")

    triage(folder, 5, deliver=rows)
    run = folder.json("run", "job", code=1)
    assert run["items"] == {"ok": 2, "failed": 1, "blocked": 1} and len(run["not_done"]) == 2
    assert folder.json("retry", run["id"], code=1)["items"] == run["items"]
    assert len((folder.root / "out.csv").read_text().splitlines()) == 1 + 5
    counts = folder.json("items", "job")["counts"]
    assert counts == {"done": 5, "failed": 1, "blocked": 1, "set-aside": 0}
    assert folder.json("items", "job", "--tools-failed")["items"] == []
    assert folder.json("items", "job", "--status", "done", "--forget-all") == {"forgotten": 5}


def test_unsent_requests_are_counted(postgres, folder, sim):
    folder.settings(database=postgres.create())
    url = sim.route("/x", lambda _: Response(status=429, headers={"retry-after": "600"}))
    folder.job(inputs={"t": {"command": "seq 30"}}, for_each="t", deliver_each={"http": url})
    folder.cli("run", "job")
    assert " requests) is not sent yet" in folder.cli("alerts").stdout
