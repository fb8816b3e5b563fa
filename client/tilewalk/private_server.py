"""A server of the client's own, in a temporary folder that it removes when it stops."""

import os
import subprocess
import sys
import weakref
from contextlib import suppress

from tilewalk.errors import Error
from tilewalk.installed import HOW_TO_INSTALL_SERVER, has_server

# A private server must not join the user's own service.
_SHARED_SETTINGS = {"TILEWALK_BROKER_URL", "TILEWALK_DATABASE_URL", "TILEWALK_STORE_URL"}
_WINDOWS_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


class PrivateServer:
    """It stops on `stop()`, once nothing refers to it, or when this process ends in any way."""

    def __init__(self, device: str = "auto") -> None:
        if not has_server():
            raise Error(
                "No server was named. Give its address, as `--server URL`, `Client(URL)` or "
                f"TILEWALK_SERVER. {HOW_TO_INSTALL_SERVER}"
            )
        command = [sys.executable, "-P", "-m", "tilewalk", "serve", "--private"]
        command += ["--device", device] if device in ("cuda", "ipu", "torch-cpu") else []
        process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,  # the server stops at its first byte, or when it closes
            stdout=subprocess.PIPE,
            env={k: text for k, text in os.environ.items() if k not in _SHARED_SETTINGS},
            start_new_session=True,  # after Ctrl-C it must still hand over the draws so far
            creationflags=_WINDOWS_GROUP,  # likewise
        )
        self.stop = weakref.finalize(self, _stop, process, os.getpid())
        assert process.stdout is not None
        # Requests wait in the socket's backlog while the server loads, so nothing needs to poll.
        for line in process.stdout:  # Python's start-up files may print too
            if line.startswith(b"http://127.0.0.1:"):
                self.url = line.decode().strip()
                return
        raise Error(f"The private server ended at its start, with status {process.wait()}.")


def _stop(process: "subprocess.Popen[bytes]", parent: int) -> None:
    if os.getpid() == parent and process.stdin:
        with process, suppress(OSError):  # it may have ended
            process.stdin.write(b"\n")  # a forked child may still hold the pipe open
