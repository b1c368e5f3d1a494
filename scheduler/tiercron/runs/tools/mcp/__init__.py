"""The tools of MCP servers. All but `faults` and `program` import the SDK, which is slow."""
