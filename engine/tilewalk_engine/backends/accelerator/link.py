"""Starts `tilewalk_ipu` for each device that a worker holds, and asks things of them all."""

import io
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tilewalk_engine.backends.accelerator.kinds import Kind
from tilewalk_engine.backends.accelerator.trouble import DeviceTrouble, Unsuitable
from tilewalk_engine.common.processes import start_child

_LOOK_SECONDS = 0.1
_OF_STEPS = {"walk", "fill", "follow", "read"}  # the requests that a loaded job goes on making
_RELEASE_SECONDS = 2.0  # for a process to free its device, before it is killed
# Or glibc hands each large temporary back, and page faults take two thirds of a step's time.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**29)}

_SHRINK = (
    "Its arrays grow with walkers x ensembles x temperatures x rows of data. "
    "Use fewer of any of them, or a worker that spreads the ensembles over more devices"
)
_SETUP = {
    "ipu": "Source the Poplar SDK's `enable` script, set TILEWALK_IPU_PYTHON to the Python that "
    "has PopTorch, and see that `gc-info -l` lists the IPU. TILEWALK_IPU_MODEL=1 needs no IPU.",
    "cuda": "Install the `torch` extra with a CUDA build, and see that `nvidia-smi` lists the GPU.",
    "torch-cpu": "Install Tilewalk's `torch` extra.",
}

Message = dict[str, Any]  # arrays, and values for JSON


class _Process:
    def __init__(self, python: str, device: Message) -> None:
        package = find_spec("tilewalk_ipu")
        assert package is not None
        program = Path(str(package.origin)).with_name("__main__.py")
        self._process, self._pipe = start_child(
            lambda pipe: [python, str(program), pipe, json.dumps(device)],
            KEEP_FREED_MEMORY | dict(os.environ) if device["kind"] == "torch-cpu" else None,
        )
        self._answering = False

    def send(self, message: Message) -> None:
        arrays: Message = {k: v for k, v in message.items() if isinstance(v, np.ndarray)}
        fields = json.dumps({k: v for k, v in message.items() if k not in arrays}).encode()
        np.savez(buffer := io.BytesIO(), fields=np.frombuffer(fields, np.uint8), **arrays)
        self._answering = True
        with suppress(ConnectionError):  # the next read reports the death
            self._pipe.send_bytes(buffer.getbuffer())

    def receive(self, waiting: Callable[[], None]) -> Message:
        while not self._pipe.poll(_LOOK_SECONDS):
            waiting()
        self._answering = False
        try:
            reply = dict(np.load(io.BytesIO(self._pipe.recv_bytes()), allow_pickle=False))
        except (EOFError, OSError):
            message = f"the walker program ended with status {self._process.wait()}"
            return {"trouble": "died", "message": message}
        return {**json.loads(reply.pop("fields").tobytes()), **reply}

    def close(self) -> None:
        self._pipe.close()
        if self._answering:
            self._process.terminate()
        try:
            self._process.wait(_RELEASE_SECONDS)
        except subprocess.TimeoutExpired:  # the driver frees a dead process's device
            self._process.kill()
            self._process.wait()


class Link:
    """The processes start on first use, and again after a failure."""

    def __init__(
        self,
        kind: Kind,
        numbers: Sequence[int] = (0,),
        *,
        python: str | None = None,
        simulated: bool = False,
        cache: Path | None = None,
    ) -> None:
        self.kind, self.numbers = kind, numbers
        self.loading_seconds = 0.0  # spent on all but steps
        self._python = python or sys.executable
        folder = cache and str(cache.resolve())
        self._device = {"kind": kind.name, "simulated": simulated, "cache": folder}
        self._processes: list[_Process] = []

    def start(self) -> list[Message]:
        """Return each device's versions and hardware."""
        self.close()
        try:
            for number in self.numbers:
                self._processes.append(_Process(self._python, self._device | {"number": number}))
            return self.ask_all("describe")
        except (OSError, DeviceTrouble) as error:
            self.close()
            kind = self.kind.name
            message = f"`{kind}` cannot start under {self._python}: {error}. {_SETUP[kind]}"
            raise DeviceTrouble("missing", message) from None

    def ask_all(self, request: str) -> list[Message]:
        return self.ask(request, [{}] * len(self.numbers))

    def ask(
        self,
        request: str,
        messages: Sequence[Mapping[str, Any]],
        waiting: Callable[[], None] = lambda: None,
    ) -> list[Message]:
        """Send a message to each of the first devices. `waiting` may raise to give up."""
        if not self._processes:
            self.start()
        used, begun = self._processes[: len(messages)], time.perf_counter()
        try:
            for process, message in zip(used, messages, strict=True):
                process.send({"request": request, **message})
            replies = [process.receive(waiting) for process in used]
            for number, reply in zip(self.numbers, replies, strict=False):
                if "trouble" in reply:
                    raise self._explained(number, reply["trouble"], reply["message"])
        except BaseException as error:
            # A busy device has spoilt nothing, and its executable is worth keeping.
            if not (isinstance(error, DeviceTrouble) and error.code == "busy"):
                self.close()
            raise
        if request not in _OF_STEPS:
            self.loading_seconds += time.perf_counter() - begun
        return replies

    def _explained(self, number: int, code: str, message: str) -> Exception:
        kind = self.kind.name
        match code:
            case "device_memory":
                return Unsuitable(code, kind, message, _SHRINK)
            case "unsupported":
                return Unsuitable("device_unsupported", kind, message)
            case "unusable":
                return DeviceTrouble("missing", f"{kind}:{number}: {message}. {_SETUP[kind]}")
            case "busy" | "unrecoverable":
                return DeviceTrouble(code, f"{kind}:{number}: {message}")
            case "no_sdk" | "no_hardware":
                return DeviceTrouble("missing", message)
        return DeviceTrouble("recoverable", f"{kind}:{number}: {message}")

    def release(self) -> None:
        """Detach between jobs. A failure here closes the processes, which releases as well."""
        if self._processes:
            with suppress(DeviceTrouble):
                self.ask_all("release")

    def close(self) -> None:
        while self._processes:
            self._processes.pop().close()
