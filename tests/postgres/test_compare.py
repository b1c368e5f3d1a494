"""`compare` reads its cases from PostgreSQL, and keeps its evidence there."""

from tests.support.comparing import item_job, label, priced, tickets


def test_evidence_is_stored_and_advised_on(postgres, folder, sim):
    item_job(priced(folder, database=postgres.create()), tickets(5), schedule="every 1d")
    sim.answer(label("bug"))
    folder.cli("run", "job")
    assert folder.json("compare", "job", "--agree", 0.5)["candidates"][0]["verdict"] == "agrees"
    assert folder.json("route", "--jobs")[0]["move"]["model"] == "b/small"
