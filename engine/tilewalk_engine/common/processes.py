"""What differs between systems, for a child process and the pipe to it."""

import os
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import connection
from typing import Any

if sys.platform == "win32":
    Connection = connection.PipeConnection
else:
    Connection = connection.Connection


def start_child(
    command: Callable[[str], list[str]], environment: dict[str, str] | None, own_group: bool = False
) -> "tuple[subprocess.Popen[bytes], Connection]":
    """`command` is given the number from which the child makes its `Connection`.

    Ctrl-C does not reach a child in its `own_group`.
    """
    pipe, far_end = connection.Pipe()
    with far_end:
        number = far_end.fileno()
        options: dict[str, Any]
        if sys.platform == "win32":
            os.set_handle_inheritable(number, True)
            options = {
                "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [number]}),
                "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP * own_group,
            }
        else:
            options = {"pass_fds": [number], "start_new_session": own_group}
        words = command(str(number))
        return subprocess.Popen(words, stdin=subprocess.DEVNULL, env=environment, **options), pipe


def lower_priority() -> None:
    if sys.platform != "win32":
        os.nice(5)
