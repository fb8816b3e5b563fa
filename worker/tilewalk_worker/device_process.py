"""The worker's end of a device process, whose crash takes down nothing else."""

import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe

from tilewalk_jobs.errors import SetupError
from tilewalk_jobs.settings import Settings

from tilewalk_worker.messages import FROM_DEVICE, TO_DEVICE, Interruption, Order, Outcome

# The module that each kind of device runs.
_PROGRAMS = {"cpu": "tilewalk_worker.cpu_device"}


class DeviceDied(Exception):
    pass


class DeviceProcess:
    """Starts the process at once, so that it loads while the caller does."""

    def __init__(self, kind: str, settings: Settings) -> None:
        if kind not in _PROGRAMS:
            raise SetupError(f"The device `{kind}` is not available in this version. Use `cpu`.")
        self.kind = kind
        self._settings = settings
        self._start()

    def _start(self) -> None:
        self.ready = False
        self._pipe, far_end = Pipe()
        with far_end:
            self._process = subprocess.Popen(
                # -P keeps files in the working folder from being imported.
                [sys.executable, "-P", "-m", _PROGRAMS[self.kind], str(far_end.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                start_new_session=True,  # Ctrl-C is for the worker, which ends the slice first
            )
        self._write(self._settings.model_dump_json().encode())

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def restart(self) -> None:
        self.close()
        self._pipe.close()
        self._start()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self, timeout: float) -> bool:
        self.ready = self.ready or self._read(timeout) is not None
        return self.ready

    def send(self, message: Order | Interruption) -> None:
        self._write(TO_DEVICE.dump_json(message))

    def receive(self, timeout: float) -> Outcome | None:
        message = self._read(timeout) if self.wait_until_ready(timeout) else None
        return None if message is None else FROM_DEVICE.validate_json(message)

    def _write(self, message: bytes) -> None:
        with suppress(ConnectionError):  # the next read reports the death
            self._pipe.send_bytes(message)

    def _read(self, timeout: float) -> bytes | None:
        try:
            return self._pipe.recv_bytes() if self._pipe.poll(timeout) else None
        except (EOFError, OSError):
            raise DeviceDied(f"it ended with status {self._process.wait()}") from None
