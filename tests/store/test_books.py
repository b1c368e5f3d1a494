"""Spending, incidents, the outbox, keys and leases, on both databases."""

from dataclasses import replace

from tiercron.core.messages import Hop, Usage
from tiercron.core.outcomes import Outcome
from tiercron.failover.incident_texts import budget_sums
from tiercron.store import incidents, keys, outbox, owners, reports, retention, spending
from tiercron.store.incidents import IncidentEvent
from tiercron.store.keys import Cooldown, CooldownKey
from tiercron.store.outbox import NewMessage
from tiercron.store.reports import Total
from tiercron.store.spending import AttemptRecord, Cap, NewReservation
from tiercron.store.tables import Owner, StoredKey

T, DAY = 1_800_000_000.25, "2027-01-15"
DAILY = Cap("", DAY, 1)


def sent(usd, day=DAY, **fields):
    usage = Usage(10, 4, cost_usd=usd)
    call = AttemptRecord(
        None, "job", "", T, 1, day, Hop("a", "m"), Outcome.OK, "A1", "f1", usage=usage
    )
    return call._replace(**fields)


def reservation(name, usd, owner="me", cap=DAILY):
    return NewReservation(name, owner, "job", DAY, usd, (cap,), hop=Hop("a", "m"))


def test_attempts_add_up(db):
    db.write(spending.record, [sent(0.25), sent(None, assumed_usd=0.5, run_id=7)])
    db.write(spending.record, [sent(2, "2027-01-31"), sent(None, key=None)])
    assert db.read(spending.spent, DAILY) == 0.75
    assert db.read(spending.spent, Cap("job", "2027-01", 9)) == 2.75
    assert db.read(reports.totals, "key", DAY) == [Total("a/A1", 3, 30, 12, 2.25, 1, 0.5)]
    assert [total.requests for total in db.read(reports.totals, "day", DAY)] == [2, 1]
    assert db.read(reports.mean_usage) == {"job": Usage(10, 4)}
    assert [a.outcome for a in db.read(reports.attempts_of, [7])[7]] == ["ok"]
    assert db.read(owners.poll).requests == 3
    db.write(retention.prune, T + 1, "2027-01-16", {})
    assert len(db.all("attempts")) == 1
    assert db.read(spending.spent, Cap("", "2027-01", 9)) == 2


def test_reservations_never_pass_a_cap(db):
    first, second = db.write(spending.reserve, [reservation("a", 0.75), reservation("b", 0.5)])
    assert first is None and not second.final
    db.write(spending.record, [sent(0.5), reservation("a", 0.75)])
    too_much, fits = db.write(spending.reserve, [reservation("c", 0.75), reservation("b", 0.5)])
    assert too_much.final and too_much.spent == 0.5 and fits is None


def test_a_dead_owners_reservation_counts_as_spent_once(db):
    db.write(spending.reserve, [reservation("a", 0.25, "dead"), reservation("b", 0.5)])
    for _ in range(2):
        db.write(spending.forfeit, ["me"])
    assert db.read(spending.spent, DAILY) == 0.25
    assert [row.id for row in db.all("reservations")] == ["b"]
    assert [total.assumed_usd for total in db.read(reports.totals, "model", DAY)] == [0.25]
    [refusal] = db.write(spending.reserve, [reservation("c", 0.9)])
    assert "$0.25 of it is assumed" in budget_sums(refusal, 0.9)


def test_a_late_result_replaces_what_was_assumed(db):
    answered, unsent = reservation("a", 0.1, "frozen"), reservation("b", 0.2, "frozen")
    db.write(spending.reserve, [answered, unsent._replace(step="item/\0")])
    db.write(spending.forfeit, ["me"])
    assert [row.outcome for row in db.all("attempts")] == ["interrupted"] * 2
    db.write(spending.record, [sent(0.03, reservation=answered), unsent])
    assert [row.outcome for row in db.all("attempts")] == ["ok"]
    assert db.read(reports.totals, "job", DAY) == [Total("job", 1, 10, 4, 0.03, 0, 0)]


def test_a_subject_has_one_open_incident(db):
    db.write(incidents.report, [(IncidentEvent("key:a", jobs={"early": "ok"}), T)])
    for name in "xy":
        db.write(
            incidents.report, [(IncidentEvent("key:a", "Refused", "Body", {name: "failed"}), T)]
        )
    [incident] = db.read(incidents.open_incidents)
    assert incidents.jobs_of(incident) == {"x": "failed", "y": "failed"}
    db.write(incidents.mark_reminded, [incident], T + 1)
    db.write(incidents.report, [(IncidentEvent("key:a", healed=True), T + 2)])
    db.write(incidents.report, [(IncidentEvent("key:a", healed=True), T + 3)])
    assert [(i.reminders, i.healed_at) for i in db.all("incidents")] == [(1, T + 2)]
    db.write(incidents.report, [(IncidentEvent("key:a", "Again"), T + 4)])
    assert db.all("incidents")[0].healed_at is None
    db.write(incidents.mark, [incident], closed_at=T + 5)
    db.write(incidents.report, [(IncidentEvent("key:a", "New"), T + 6)])
    assert [i.title for i in db.read(incidents.latest, 5)] == ["New", "Again"]


def test_a_message_has_one_sender_until_it_fails_or_they_die(db):
    db.write(outbox.post, [NewMessage("ops", "one", "1"), NewMessage("ops", "two", "2")], T)
    one, _ = db.write(outbox.claim, "ops", "me", [], T)
    assert db.write(outbox.claim, "ops", "other", [], T) == []
    db.write(outbox.change, one, {"error": "down", "tries": 1})
    db.write(outbox.postpone, "ops", T + 60, T + 60)
    db.write(outbox.release, "ops", "me")
    assert db.read(outbox.due_targets, "other", [], T + 59) == []
    assert [x.title for x in db.write(outbox.claim, "ops", "other", [], T + 60)] == ["two", "one"]
    db.write(outbox.recover, ["me"])
    messages = db.write(outbox.claim, "ops", "me", [], T + 60)
    assert len(messages) == 2 and db.read(outbox.oldest_alert) == T
    db.write(outbox.done, [(message, None, T + 61) for message in messages])
    assert db.read(outbox.unsent) == []
    assert {message.body for message in db.all("outbox")} == {""}


def test_a_file_goes_to_a_host_with_its_label(db):
    db.write(outbox.post, [NewMessage(outbox.FILES, "", "", path="a.md", label="gpu")] * 2, T)
    assert db.read(outbox.due_targets, "me", [], T) == []
    old, new = db.write(outbox.claim, outbox.FILES, "me", ["gpu"], T)
    assert not db.read(outbox.overtaken, old, False)
    db.write(outbox.done, [(new, None, T)])
    assert db.read(outbox.overtaken, old, False)


def test_a_cooldown_has_one_probe(db):
    cooldown_key, cooldown = (
        CooldownKey("a", "f1", "", ""),
        Cooldown(Outcome.QUOTA, 429, T, T + 99, T + 9, 0),
    )
    db.write(keys.set_cooldowns, [(cooldown_key, cooldown)])
    assert db.read(keys.pool_state).cooldowns == {cooldown_key: cooldown}
    later = replace(cooldown, probe_at=T + 50)
    claims = [db.write(keys.claim_probe, cooldown_key, later, T + at) for at in (8, 9, 9)]
    assert claims == [False, True, False]
    db.write(keys.reset, "b", T)
    assert db.read(keys.pool_state).cooldowns == {cooldown_key: later}
    db.write(keys.reset, None, T)
    assert db.read(keys.pool_state).cooldowns == {}


def test_one_process_at_a_time_refreshes_a_login(db):
    names = {"provider": "a", "label": "login", "fingerprint": "f1"}
    key = StoredKey(**names, secret="old", oauth=True, added_at=T)
    db.write(keys.add, key)

    def ours(at):
        return db.write(keys.claim_refresh, "a", "login", "old", T + at, T + at + 45)[1]

    assert [ours(0), ours(44), ours(45)] == [True, False, True]
    db.write(keys.change_login, key, secret="new")
    assert not ours(200)
    assert [key.secret for key in db.read(keys.stored_keys)] == ["new"]
    db.write(keys.remove, "a", "login")
    assert db.read(keys.stored_keys) == []


def test_only_lapsed_leases_are_struck_out(db):
    about = {"host": "h", "pid": 1, "labels": "", "fingerprints": "", "started_at": T}
    for name, left in ("me", -1), ("live", 1), ("dead", -1), ("shell", -1):
        db.write(
            owners.renew, Owner(id=name, daemon=name != "shell", lease_until=T + left, **about)
        )
    assert set(db.write(owners.survivors, "me", T, daemons=False)) == {"me", "live", "dead"}
    assert set(db.write(owners.survivors, "me", T, daemons=True)) == {"me", "live"}
    assert db.write(owners.leave, "me") == ["live"]
