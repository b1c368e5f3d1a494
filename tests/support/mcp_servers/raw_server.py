"""A stdio server of the 2025 revision that misbehaves on request, as no SDK would let it.

Its first argument says what it does at its start or when it lists, and a call's `do` what it does
then. It appends its own and its child's process id to `pids`, and each call to `calls`.
"""

import json
import os
import queue
import subprocess
import sys
import threading
import time

MODE = sys.argv[1] if len(sys.argv) > 1 else ""
TOOLS = {"look": {"readOnlyHint": True}, "set": {"idempotentHint": True}, "send": {}}
answers, lock = queue.Queue(), threading.Lock()


def note(file, text):
    with open(file, "a") as out:
        out.write(f"{text}\n")


def write(message, before=""):
    with lock:
        sys.stdout.write(before + json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        sys.stdout.flush()


def misbehave(how):
    floods = {
        "flood": (1, b"noise\n"),
        "notify": (1, b'{"jsonrpc":"2.0","method":"notifications/message"}\n'),
        "ping": (1, b'{"jsonrpc":"2.0","method":"ping","id":"p"}\n'),
        "huge": (1, b"x" * 1000),
        "stderr": (2, b"x" * 1000),
    }
    while how in floods:
        os.write(floods[how][0], floods[how][1] * 64)
    if how == "hang":
        time.sleep(600)
    if how == "die":
        os.write(2, b"out of cheese\n    at frame\n")
        os._exit(3)


def sample(text):
    content = {"type": "text", "text": text}
    params = {"messages": [{"role": "user", "content": content}], "maxTokens": 100}
    write({"id": f"s{time.monotonic_ns()}", "method": "sampling/createMessage", "params": params})
    return json.dumps(answers.get())


def call(number, name, given):
    note("calls", name)
    if "once" not in given or not os.path.exists("once"):
        if "once" in given:
            note("once", "")
        misbehave(given.get("do"))
    while "after" in given and not os.path.exists(given["after"]):
        time.sleep(0.01)
    text = sample(given["about"]) if "about" in given else f"{name} in {os.getpid()}"
    replies = {
        "env": json.dumps([os.getcwd(), dict(os.environ)]),
        "half": "a\ud83d",
    }
    result = {"content": [{"type": "text", "text": replies.get(given.get("do"), text)}]}
    if given.get("do") == "refuse":
        write({"id": number, "error": {"code": -32602, "message": "not that"}})
    else:
        write({"id": number, "result": {"content": 1} if given.get("do") == "invalid" else result})


def listed(number):
    misbehave(MODE.removeprefix("list-"))
    tools = [
        {"name": name, "inputSchema": {"type": "object"}, "annotations": hints}
        for name, hints in TOOLS.items()
        if MODE != "unmarked" or not hints
    ]
    if MODE == "unasked":
        note("unasked", sample("For free."))
    more = {"pages": {"nextCursor": str(number)}, "empty-cursor": {"nextCursor": ""}}
    noise = "Listening\n\n[1]\n{oops\nLoading..." if MODE == "noise" else ""
    write({"id": number, "result": {"tools": tools, **more.get(MODE, {})}}, noise)


# The child is in a session of its own, as a browser that a server starts is.
note("pids", f"{os.getpid()} {subprocess.Popen(['sleep', '600'], start_new_session=True).pid}")
misbehave(MODE)
for line in sys.stdin:
    message = json.loads(line)
    number, method, params = message.get("id"), message.get("method"), message.get("params", {})
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "raw", "version": "1"}}
        write({"id": number, "result": {"protocolVersion": "2025-11-25", **about}})
    elif method == "tools/list":
        threading.Thread(target=listed, args=[number], daemon=True).start()
    elif method == "tools/call":
        arguments = number, params["name"], params["arguments"]
        thread = threading.Thread(target=call, args=arguments, daemon=True)
        thread.run() if params["arguments"].get("block") else thread.start()
    elif method is None:
        answers.put(message.get("result") or message.get("error"))
    elif MODE == "strict" and number is not None:
        sys.exit("expected initialize")
    elif number is not None:
        write({"id": number, "error": {"code": -32601, "message": "Method not found"}})
note("goodbyes", os.getpid())
