"""A job with tools: a conversation whose every turn and tool call is a step."""
