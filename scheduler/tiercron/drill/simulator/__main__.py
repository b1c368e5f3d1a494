"""Run the simulator as a process of its own. The first line of output is its address."""

import argparse
import contextlib
import json
import resource
import signal
import ssl
from pathlib import Path

from tiercron.drill.simulator import Simulator


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tiercron.drill.simulator",
        description="A base URL is ADDRESS/NAME/v1. GET ADDRESS/_stats gives the number of calls "
        "and when the first and last came; DELETE also resets them.",
    )
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--delay", type=float, default=0, help="seconds before each answer")
    parser.add_argument("--cert", help="serve TLS with this PEM file of key and certificate")
    parser.add_argument(
        "--script", type=Path, help="a JSON list of turns, for requests that offer tools"
    )
    options = parser.parse_args()
    tls = None
    if options.cert:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(options.cert)
    with contextlib.suppress(ValueError):  # macOS refuses its own hard limit.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    stop = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop)
    with Simulator(port=options.port, tls=tls, delay=options.delay, record=False) as simulator:
        if options.script:
            simulator.agent(json.loads(options.script.read_bytes()))
        print(simulator.origin, flush=True)
        signal.sigwait(stop)


if __name__ == "__main__":
    main()
