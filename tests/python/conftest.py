"""Puts the checkout's package on the path, and adds the --device option."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))
pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        default="cpu",
        help="where tests with the `device` fixture run: cpu, cuda or cuda:N",
    )


def pytest_collection_modifyitems(config, items):
    for item in items:
        if {"device", "gpu"} & set(item.fixturenames):
            item.add_marker("on_device")


@pytest.fixture(scope="session")
def device(request):
    """The device under test. With --device cuda, a missing GPU is a failure and not a skip."""
    return request.config.getoption("--device")


@pytest.fixture(scope="session")
def gpu(device):
    """As `device`, for a test that only makes sense on a GPU."""
    if not device.startswith("cuda"):
        pytest.skip("needs a GPU: run `make test-gpu`")
    return device


@pytest.fixture(scope="session")
def nvrtc():
    """For a test that builds for a GPU that is not there."""
    import tensorkiln

    with pytest.raises(tensorkiln.KilnError) as refusal:
        tensorkiln.build(b"no model", device="cuda:sm_90")
    if refusal.type is tensorkiln.DeviceError:
        pytest.skip("needs NVRTC")


@pytest.fixture(scope="session")
def kiln():
    """The command: kiln("build", model, "-o", engine, status=0) gives a CompletedProcess."""
    import support

    return support.kiln
