"""What `--device` names: a kind, and which of the host's devices of that kind."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tilewalk_jobs.errors import SetupError

_FORMS = re.compile(r"cpu|torch-cpu|cuda(:\d{1,4})?|ipu(:\d{1,4}(,\d{1,4})*)?", re.ASCII)


@dataclass(frozen=True)
class DeviceName:
    kind: str
    numbers: tuple[int, ...] = ()

    @staticmethod
    def read(text: str) -> "DeviceName":
        if not _FORMS.fullmatch(text):
            raise SetupError(
                f"There is no device `{text}`. Use cpu, torch-cpu, cuda:N, ipu:N or ipu:N,M."
            )
        kind, _, listed = text.partition(":")
        if kind not in ("cuda", "ipu"):
            return DeviceName(kind)
        numbers = tuple(map(int, (listed or "0").split(",")))
        if len(set(numbers)) < len(numbers):
            raise SetupError(f"`{text}` names one IPU twice. Give each number once.")
        return DeviceName(kind, numbers)

    def __str__(self) -> str:
        return f"{self.kind}:{','.join(map(str, self.numbers))}" if self.numbers else self.kind


def distinct(texts: Iterable[str]) -> list[str]:
    """Each worker's device, once."""
    names = list(dict.fromkeys(map(DeviceName.read, texts)))
    held = [(name.kind, number) for name in names for number in name.numbers]
    if len(set(held)) < len(held):
        raise SetupError("Two --device options name the same IPU. Give each to one worker.")
    return [str(name) for name in names]
