"""An emulator for each module, whose tests each make a stack in it."""

import pytest
from stacks import zips

from infra.emulator import emulator


@pytest.fixture(scope="module")
def aws(tmp_path_factory, request):
    # Retries and waits pass ten times as fast.
    tls = request.node.get_closest_marker("e2e") is not None
    with emulator(tmp_path_factory.mktemp("emulator"), tls=tls, SFN_WAIT_SCALE="0.1") as running:
        yield running


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    return zips(tmp_path_factory.mktemp("built"))
