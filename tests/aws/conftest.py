"""One emulator for all the tests, each of which makes its own stack in it."""

import pytest
from stacks import zips

from infra.emulator import emulator


@pytest.fixture(scope="session")
def aws(tmp_path_factory):
    # Retries and waits pass ten times as fast.
    with emulator(tmp_path_factory.mktemp("emulator"), SFN_WAIT_SCALE="0.1") as running:
        yield running


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    return zips(tmp_path_factory.mktemp("built"))
