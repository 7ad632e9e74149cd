"""The image's health check: python -m evalbook.server.health_check [PID]

It asks the server that a process runs, by default the container's first, whether it is ready.
"""

import argparse
import os
import sys
from http.client import HTTPConnection
from pathlib import Path

from evalbook import settings


def port_of(pid: str) -> int:
    """As `serve` finds it. Kubernetes may have set the variable to a service's tcp:// address."""
    setting = os.environ.get("EVALBOOK_PORT", "")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--port", type=int, default=setting if setting.isdecimal() else settings.PORT)
    command = os.fsdecode(Path("/proc", pid, "cmdline").read_bytes()).split("\0")
    # An init process passes the command on after a "--", behind which argparse would see no options.
    return int(parser.parse_known_args([word for word in command if word != "--"])[0].port)


def main(pid: str = "1") -> None:
    port = port_of(pid)
    connection = HTTPConnection("127.0.0.1", port, timeout=4)  # urllib would go through HTTP_PROXY.
    try:
        connection.request("GET", "/ready")
        status = connection.getresponse().status
    except OSError as error:
        sys.exit(f"Nothing answers on port {port}: {error}")
    if status != 200:
        sys.exit(f"/ready gave {status}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
