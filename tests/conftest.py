"""Settings for every test."""

import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_outside():
    """A developer's own TILEWALK_SERVER or TILEWALK_DATA_DIR must not reach a test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TILEWALK_")]:
            patch.delenv(name)
        # On a busy machine even quick final checks can outlast the default, and be cut off.
        patch.setenv("TILEWALK_GRACE_SECONDS", "20")
        yield
