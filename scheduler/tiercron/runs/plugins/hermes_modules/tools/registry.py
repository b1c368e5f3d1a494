"""A tool's result and error, as the JSON that Hermes's tools return."""

import json


def tool_result(data: object = None, **fields: object) -> str:
    return json.dumps(fields if data is None else data, ensure_ascii=False)


def tool_error(message: object, **fields: object) -> str:
    return tool_result({"error": str(message)} | fields)
