"""Ask whether a cheaper model says what a job's own model said."""
