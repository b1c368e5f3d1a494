"""Read a job's inputs: files, commands, URLs and other jobs' outputs, as text or as items."""
