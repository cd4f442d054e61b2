"""One engine file serves every kernel family and processor. `make test-arm` supplies the latter."""

import json
import os
import shlex
import subprocess

import numpy as np
import pytest

import tensorkiln
from precision_models import NETWORKS, samples
from support import assert_close, reference

ARM_COMMAND = shlex.split(os.environ.get("KILN_ARM_COMMAND", ""))
FAMILIES = ("avx512_bf16", "avx512_vnni", "avx512", "avx2", "neon_dot", "neon", "scalar")
# A last bit of a float may round a byte the other way. Only some families multiply in bfloat16.
AGREEMENT = {"fp32": 1e-5, "fp16": 1e-5, "bf16": 2e-2, "int8": 5e-3}
ACCURACY = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 2e-2, "int8": 4e-2}


@pytest.fixture(
    scope="module",
    params=[(make, p) for make in NETWORKS for p in AGREEMENT],
    ids=lambda p: f"{p[0].__name__}-{p[1]}",
)
def built(request, tmp_path_factory):
    """An engine's path, its input, and a check of its output."""
    make, precision = request.param
    net, output = make()
    model, feeds = net.model(output), net.feeds(3)
    calibration = samples(net, 32) if precision == "int8" else None
    engine = tensorkiln.build(model, precision, "cpu", calibration=calibration)
    path = tmp_path_factory.mktemp("portable") / "net.engine"
    engine.save(path)
    here, exact = engine.run(feeds)[output], reference(model, feeds)[output]

    def check(got):
        assert_close(got, here, AGREEMENT[precision])
        assert_close(got, exact, ACCURACY[precision])

    return path, feeds["x"], check


def test_every_family_of_this_processor_agrees(built):
    path, x, check = built
    with pytest.raises(tensorkiln.KilnError, match="scalar") as refusal:
        tensorkiln.load(path, "cpu", kernels="none")
    usable = str(refusal.value).replace("'", " ").replace(",", " ").split()
    assert "scalar" in usable
    for family in set(FAMILIES) & set(usable):
        (got,) = tensorkiln.load(path, "cpu", kernels=family).run({"x": x}).values()
        check(got)


@pytest.mark.skipif(not ARM_COMMAND, reason="needs an Arm build: run `make test-arm`")
@pytest.mark.parametrize(("core", "family"), [("cortex-a53", "neon"), ("cortex-a76", "neon_dot")])
def test_an_engine_built_here_runs_on_arm(built, core, family, tmp_path):
    path, x, check = built
    np.save(tmp_path / "x.npy", x)

    def kiln(*words):
        command = [*ARM_COMMAND, *words, path, "--input", tmp_path / "x.npy"]
        return subprocess.check_output(command, env=os.environ | {"QEMU_CPU": core}, text=True)

    kiln("run", "--save", tmp_path / "results")
    (result,) = (tmp_path / "results").iterdir()
    check(np.load(result))
    assert family in json.loads(kiln("bench", "--json", "--runs", "1")).values()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_an_engine_for_a_gpu_runs_on_the_cpu(precision, nvrtc, tmp_path):
    net, output = NETWORKS[0]()
    model, feeds = net.model(output), net.feeds(3)
    calibration = samples(net, 32) if precision == "int8" else None
    engine = tensorkiln.build(model, precision, "cuda:sm_87", calibration=calibration, effort=0)
    engine.save(tmp_path / "gpu.engine")
    got = tensorkiln.load(tmp_path / "gpu.engine", "cpu").run(feeds)[output]
    assert_close(got, reference(model, feeds)[output], ACCURACY[precision])
