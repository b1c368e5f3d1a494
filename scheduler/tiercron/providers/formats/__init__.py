"""The wire formats. Each is pure functions: `build` a body, and `read` a reply.

For a request with tools, `read_parts` also gives the reply as a message that can be sent back.
"""
