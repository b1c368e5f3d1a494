"""Turn a run's output into outbox messages: for people, files and `http` requests."""
