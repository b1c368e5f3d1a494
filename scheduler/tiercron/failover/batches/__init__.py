"""Batches and flex calls, for jobs with `ready_by`. No other job imports this."""
