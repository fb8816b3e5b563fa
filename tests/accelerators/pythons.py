"""Which Python runs the walker program in these tests. Read before the settings are cleared."""

import os
import sys
from pathlib import Path

from tilewalk_engine.backends.accelerator.link import KEEP_FREED_MEMORY

KERNEL_PYTHON = os.environ.get("KERNEL_PYTHON", sys.executable)  # `make test-kernel` sets it
SDK_PYTHON = os.environ.get("TILEWALK_IPU_PYTHON")
SIMULATED = os.environ.get("TILEWALK_IPU_MODEL", "").lower() in ("1", "true")


def double_environment(folder):
    double = Path(__file__).parents[1] / "ipu_kernels" / "double"
    return {"PYTHONPATH": str(double), "POPTORCH_DOUBLE": str(folder), **KEEP_FREED_MEMORY}
