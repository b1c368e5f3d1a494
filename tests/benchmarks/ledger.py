"""Fill a database as 90 days of work would: runs, attempts, spending, deliveries, incidents."""

import sqlite3
import time
from contextlib import closing

from tiercron.alerts.subjects import Kind

DAYS = 90

# One run in 50 fails, one in 20 meets a rate limit first, and one job in 10 delivers.
_FILL = """
WITH RECURSIVE
  numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {runs}),
  slots AS (SELECT n, {first} + n / {jobs} * {step} AS slot, n / {jobs} % 50 = n % 50 AS bad
            FROM numbers)
INSERT INTO runs (job, slot, last_slot, slots, status, manual, serial, trial, label, deadline,
                  trigger, key, has_steps,
                  interruptions, started_at, finished_at, tier, model, degraded, reason, output)
SELECT 'job-' || (n % {jobs}), slot, slot, 1, iif(bad, 'failed', 'ok'), 0, 0, 0, '', slot + 21600,
       'schedule', CAST(slot AS INTEGER), 0,
       0, slot + 0.1, slot + 3, 'balanced', iif(bad, NULL, 'sim/bench-model'), 0,
       iif(bad, 'sim/bench-model: malformed', NULL),
       iif(bad, NULL, n || ': ' || replace(hex(zeroblob(5)), '0', 'The night passed quietly. '))
FROM slots;

INSERT INTO attempts (run_id, job, task, at, seconds, provider, model, key, outcome, http_status,
                      detail, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
                      cost_usd)
SELECT id, job, '', started_at + last, 1.5, 'sim', 'bench-model', 'KEY_' || (1 + (id + last) % 3),
       iif(last, iif(status = 'ok', 'ok', 'malformed'), 'rate_limit'), iif(last, 200, 429), '',
       last * (500 + id % 900), last * 70, 0, 0, last * 0.002
FROM runs CROSS JOIN (SELECT 0 AS last UNION ALL SELECT 1)
WHERE id > {known} AND (last OR id % 20 = 0);

CREATE TEMP TABLE daily AS
SELECT job, key, date(at, 'unixepoch') AS day, count(*) AS requests, sum(input_tokens) AS tokens_in,
       sum(output_tokens) AS tokens_out, total(cost_usd) AS usd
FROM attempts GROUP BY 1, 2, 3;

DELETE FROM spend;
INSERT INTO spend (dimension, name, day, requests, input_tokens, output_tokens, cost_usd, unpriced,
                   assumed_usd)
SELECT column1,
       CASE column1 WHEN 'home' THEN '' WHEN 'job' THEN job WHEN 'key' THEN 'sim/' || key
                    ELSE 'sim/bench-model' END,
       day, sum(requests), sum(tokens_in), sum(tokens_out), sum(usd), 0, 0
FROM daily, (VALUES ('home'), ('job'), ('key'), ('model')) GROUP BY 1, 2, 3;

INSERT INTO outbox (run_id, job, target, label, sensitive, created_at, next_at, tries, sent_at,
                    title, body)
SELECT id, job, 'ops', '', 0, finished_at, finished_at, 0, finished_at + 1, job, ''
FROM runs WHERE id % 10 = 0 AND status = 'ok';

INSERT INTO incidents (subject, title, body, jobs, settled_at, opened_at, seen_at, told_at,
                       reminders, relapses, healed_at, removed, closed_at)
SELECT '{failed}' || job, job || ' failed', reason, json_object(job, 'failed'), slot, slot, slot,
       slot + 5, 0, 0, slot + 20, 0, slot + 30
FROM runs WHERE status = 'failed';

UPDATE jobs SET last_ok =
  (SELECT id FROM runs WHERE job = name AND status = 'ok' ORDER BY slot DESC LIMIT 1);
"""

# The newest runs have read one input and asked one model.
_STEPS = """
UPDATE runs SET has_steps = 1 WHERE id > {known} + {runs} - {steps} / 2;

INSERT INTO steps (run_id, key, number, version, kind, status, digest, started_at, seconds, size,
                   request, result)
SELECT id, column1, column2, 1, column3, 'ok', hex(id), started_at + column2, 1, 40, '{{}}',
       '{{"text":"The night passed quietly."}}'
FROM runs CROSS JOIN (VALUES ('input/log', 0, 'input'), ('output', 1, 'model'))
WHERE id > {known} + {runs} - {steps} / 2;
"""


def fill(home, runs, jobs, steps=0):
    """The home has been served once, so its tables and its jobs' rows exist."""
    span = DAYS * 86400 - 3600  # Inside the default retention, for the length of the benchmark.
    values = {"runs": runs, "jobs": jobs, "failed": Kind.FAILED.of("")}
    values |= {"first": int(time.time()) - span, "step": span / (runs / jobs)}
    values |= {"known": home.count("runs"), "steps": steps}
    with closing(sqlite3.connect(home.database)) as db:
        db.executescript("PRAGMA journal_mode=OFF; PRAGMA cache_size=-500000;")
        db.executescript((_FILL + _STEPS).format(**values))
        db.execute("PRAGMA journal_mode=WAL")
