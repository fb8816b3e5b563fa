"""What is installed beside the client, and what to say when something is not."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

HOW_TO_INSTALL_SERVER = (
    "Only tilewalk-client is installed. To run a server on this machine, `pip uninstall "
    "tilewalk-client`, and then `pip install .` at the top of Tilewalk's repository."
)


def has_server() -> bool:
    return find_spec("tilewalk_api") is not None


def optional(module: str, purpose: str, packages: str = "") -> Any:
    """Import a module that the client does not bring."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        fix = f"pip install {packages or module.partition('.')[0]}"
        raise ModuleNotFoundError(f"{purpose} needs `{error.name}`: run `{fix}`.") from None
