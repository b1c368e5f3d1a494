"""The home's health and counts, as plain data, for the overview, `status` and the metrics."""
