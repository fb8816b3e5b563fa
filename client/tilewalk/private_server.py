"""A server of the client's own, in a temporary folder that it removes when it stops."""

import os
import socket
import subprocess
import sys
import weakref

# A private server must not join the user's own service.
_SHARED_SETTINGS = {"TILEWALK_BROKER_URL", "TILEWALK_DATABASE_URL", "TILEWALK_STORE_URL"}


class PrivateServer:
    """It stops on `stop()`, once nothing refers to it, or when this process ends in any way."""

    def __init__(self, device: str = "auto") -> None:
        command = [sys.executable, "-P", "-m", "tilewalk", "serve"]
        command += ["--device", device] if device in ("cuda", "ipu", "torch-cpu") else []
        # Requests wait in the socket's backlog while the server loads, so nothing needs to poll.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            process = subprocess.Popen(
                [*command, f"--private={listener.fileno()}"],
                stdin=subprocess.PIPE,  # the server stops when this closes
                pass_fds=[listener.fileno()],
                env={k: text for k, text in os.environ.items() if k not in _SHARED_SETTINGS},
                start_new_session=True,  # after Ctrl-C it must still hand over the draws so far
            )
        self.stop = weakref.finalize(self, _stop, process, os.getpid())


def _stop(process: "subprocess.Popen[bytes]", parent: int) -> None:
    if os.getpid() == parent:
        with process:
            process.terminate()  # a forked child may still hold the pipe open
