"""The process that holds one device, and answers the host over a pipe until that is closed.

A message is an .npz, with its fields as JSON in the array `fields`. Nothing is pickled.
"""

from __future__ import annotations

import io
import json
import logging
import signal
import sys
from contextlib import suppress
from multiprocessing import connection
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tilewalk_ipu.cuda import CudaRunner
from tilewalk_ipu.ipu import IpuRunner
from tilewalk_ipu.runner import Runner, Trouble
from tilewalk_ipu.session import Message, Session

logger = logging.getLogger(__name__)


def make_runner(kind: str, number: int, simulated: bool, cache: str | None) -> Runner:
    folder = Path(cache) if cache else None
    if kind == "ipu":
        return IpuRunner(number, simulated, folder)
    return CudaRunner(number, folder) if kind == "cuda" else Runner()


def _send(pipe: Connection, message: Message) -> None:
    fields, buffer = np.frombuffer(json.dumps(message[0]).encode(), np.uint8), io.BytesIO()
    np.savez(buffer, fields=fields, **message[1])
    pipe.send_bytes(buffer.getbuffer())


def _failure(trouble: Trouble) -> Message:
    return {"trouble": trouble.code, "message": str(trouble)}, {}


def answer(session: Session, runner: Runner, request: bytes) -> Message:
    arguments: dict[str, Any] = dict(np.load(io.BytesIO(request), allow_pickle=False))
    arguments.update(json.loads(arguments.pop("fields").tobytes()))
    try:
        reply: Message = getattr(session, arguments.pop("request"))(**arguments)
    except Trouble as trouble:
        return _failure(trouble)
    except Exception as error:
        if known := runner.explain(error):
            return _failure(known)
        logger.exception("The walker program failed")
        return _failure(Trouble("unknown", f"{type(error).__name__}: {str(error)[:500]}"))
    return reply


def main(descriptor: str, device: str) -> None:
    pipe = getattr(connection, "PipeConnection", Connection)(int(descriptor))  # Windows has its own
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the device is released
    torch.set_num_threads(1)  # more would change the order of sums, and so the chain
    torch.set_grad_enabled(False)
    with suppress(EOFError, ConnectionError):
        try:
            runner = make_runner(**json.loads(device))
        except Trouble as trouble:
            pipe.recv_bytes()
            _send(pipe, _failure(trouble))
            return
        try:
            session = Session(runner)
            while True:
                _send(pipe, answer(session, runner, pipe.recv_bytes()))
        finally:
            runner.close()
