"""A script that reads one JSON object of resvg's arguments per line, and writes one with a PNG or an error.

resvg overflows its stack on deeply nested references and has no timeout, so it runs in a separate process. This file
imports nothing from the package, which keeps that process's start-up short.
"""

import base64
import faulthandler
import json
import os
import signal
import sys

import resvg_py


def serve_requests(timeout_seconds: float) -> None:
    """Serves until stdin closes. The process exits if one request takes more than `timeout_seconds`."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would not run until resvg returns.
    # resvg logs to stdout, so responses use a duplicate of it, and the log is redirected to stderr.
    response_stream = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        faulthandler.dump_traceback_later(timeout_seconds, exit=True)
        try:
            response = {"png": base64.b64encode(resvg_py.svg_to_bytes(**json.loads(line))).decode()}
        except ValueError as error:
            response = {"error": str(error)}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(response), file=response_stream, flush=True)


if __name__ == "__main__":
    serve_requests(float(sys.argv[1]))
