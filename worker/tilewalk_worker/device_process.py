"""The worker's end of a device process, whose crash takes down nothing else."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from tilewalk_engine.common.processes import start_child
from tilewalk_jobs.errors import SetupError
from tilewalk_jobs.settings import Settings

from tilewalk_worker.device_name import DeviceName
from tilewalk_worker.messages import FROM_DEVICE, TO_DEVICE, Outcome, Request

_PROGRAM = "tilewalk_worker.device_program"
_RELEASE_SECONDS = 5.0  # for a process to free its accelerators, before it is killed
# glibc would hand each large array back to the system, and fresh pages can cost more than the
# arithmetic on them. With these it keeps up to 96 MB for the next array.
_ALLOCATOR = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(96 * 2**20),
}


class DeviceDied(Exception):
    pass


class DeviceProcess:
    """Starts the process at once, so that it loads while the caller does."""

    def __init__(self, name: str, settings: Settings) -> None:
        held = DeviceName.read(name)
        self.kind, self.name = held.kind, str(held)
        self._settings = settings
        self._start()

    def _start(self) -> None:
        self.ready, self._problem, self._closed = False, "", False
        self._process, self._pipe = start_child(
            # -P keeps files in the working folder from being imported.
            lambda pipe: [sys.executable, "-P", "-m", _PROGRAM, pipe, self.name],
            _ALLOCATOR | os.environ,
            own_group=True,  # Ctrl-C is for the worker, which ends the slice first
        )
        self._write(self._settings.model_dump_json().encode())

    def close(self) -> None:
        if self.kind != "cpu" and not self._closed:
            self._closed = True  # later, its number may be another process's
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_RELEASE_SECONDS)
            if sys.platform != "win32":  # its children may be deep in a compile
                with suppress(ProcessLookupError, PermissionError):  # macOS's, for an ended group
                    os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def restart(self) -> None:
        self.close()
        self._pipe.close()
        self._start()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self, timeout: float) -> bool:
        if not self.ready and (greeting := self._read(timeout)) is not None:
            self.ready, self._problem = True, greeting.decode().strip()
        return self.ready

    def require_accelerators(self) -> None:
        """Refuse to offer an accelerator whose SDK or hardware is missing."""
        try:
            while self.kind != "cpu" and not self.wait_until_ready(1.0):
                pass
        except DeviceDied as death:
            raise SetupError(f"The process for `{self.name}` cannot start: {death}.") from None
        if self._problem:
            raise SetupError(self._problem)

    def send(self, message: Request) -> None:
        self._write(TO_DEVICE.dump_json(message))

    def receive(self, timeout: float) -> Outcome | None:
        message = self._read(timeout) if self.wait_until_ready(timeout) else None
        reply = None if message is None else FROM_DEVICE.validate_json(message)
        return None if reply == "roll_call" else reply

    def answers(self, timeout: float) -> bool:
        """Whether it is at work, and not frozen. An outcome that comes meanwhile is lost."""
        self.send("roll_call")
        return self._read(timeout) is not None

    def _write(self, message: bytes) -> None:
        with suppress(ConnectionError):  # the next read reports the death
            self._pipe.send_bytes(message)

    def _read(self, timeout: float) -> bytes | None:
        try:
            return self._pipe.recv_bytes() if self._pipe.poll(timeout) else None
        except (EOFError, OSError):
            raise DeviceDied(f"it ended with status {self._process.wait()}") from None
