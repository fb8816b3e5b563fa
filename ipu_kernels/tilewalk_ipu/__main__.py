"""Started by its path, under a Python that need not have Tilewalk installed.

The folder above may be the worker's site-packages, whose NumPy is built for another Python. So
the package is registered by hand, and that folder never joins `sys.path`.
"""

import os
import sys
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    sys.path = [entry for entry in sys.path if Path(entry).resolve() != folder]
    package = sys.modules["tilewalk_ipu"] = ModuleType("tilewalk_ipu")
    package.__path__ = [str(folder)]

    from tilewalk_ipu.serve import main

    main(*sys.argv[1:])
    os._exit(0)  # the device is released, and unloading torch would take a second
