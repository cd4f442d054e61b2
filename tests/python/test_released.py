"""What earlier releases wrote, and what they promised, still works. See tests/released/write.py."""

import os
import shutil

import numpy as np
import pytest

import release_models
import tensorkiln
from precision_models import layer_types
from support import BUILD, EMULATE, KILN, ROOT, assert_close, compile_example_plugin, run_program
from surface import OPTION_STRUCTS, surface
from tensorkiln._native import ffi

RELEASES = sorted(path.parent for path in (ROOT / "tests" / "released").glob("*/surface.txt"))
ENGINES = [path for release in RELEASES for path in sorted(release.glob("*.engine"))]
GPU_ENGINES = [path for path in ENGINES if "-sm_" in path.name]
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 2e-2, "int8": 4e-2}

pytestmark = pytest.mark.filterwarnings("ignore::tensorkiln.KilnWarning")
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def each(engines):
    return pytest.mark.parametrize("path", engines, ids=lambda p: f"{p.parent.name}/{p.stem}")


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return compile_example_plugin(tmp_path_factory.mktemp("plugin"))


def check(path, run):
    """`run` takes the inputs that were kept beside an engine, and must give the kept outputs."""
    name, precision, _ = path.stem.split("-")
    case = {"inputs": {}, "outputs": {}}
    for key, array in np.load(path.with_name(f"{name}.npz")).items():
        side, _, tensor = key.partition("/")
        case[side][tensor] = array
    got = run(case["inputs"])
    assert got.keys() == case["outputs"].keys()
    for tensor, want in case["outputs"].items():
        assert_close(got[tensor], want, TOLERANCES[precision], tensor)


def run_by_command(words, folder, **environment):
    def run(inputs):
        np.save(folder / "x.npy", inputs["x"])
        results = folder / "results"
        run_program(*words, "--input", folder / "x.npy", "--save", results, **environment)
        return {file.stem: np.load(file) for file in results.iterdir()}

    return run


def test_a_release_is_kept():
    assert len(ENGINES) > len(GPU_ENGINES) > 0


@each([path for path in ENGINES if not path.name.startswith("plugin")])
def test_an_engine_gives_its_outputs(path, device):
    engine = tensorkiln.load(path, device)
    check(path, engine.run)
    assert engine.inspect()["precision"] == path.stem.split("-")[1]


@each(GPU_ENGINES)
def test_a_gpu_engine_is_compiled_again_for_an_emulated_card(path, tmp_path):
    words = EMULATE, KILN, "run", path, "--device", "cuda"
    check(path, run_by_command(words, tmp_path, BUILD=BUILD))


@each_release
def test_an_engine_finds_its_plugin(release, plugin, tmp_path, device):
    path = release / "plugin-fp32-cpu.engine"
    words = KILN, "run", path, "--plugin", plugin, "--device", device
    check(path, run_by_command(words, tmp_path))


@each([path for path in ENGINES if path.parent.name == tensorkiln.__version__])
def test_an_engine_of_this_version_is_used_as_it_is(path, kiln, plugin):
    done = kiln("bench", path, "--plugin", plugin, "--runs", 1, "--device", "cpu", status=None)
    assert ("is being converted" in done.stderr) == (path in GPU_ENGINES)
    assert "packed again" not in done.stderr


@each_release
def test_an_engine_is_refitted(release):
    path = release / "residual-fp32-cpu.engine"
    check(path, tensorkiln.load(path, "cpu").refit({}).run)


@each_release
def test_a_calibration_cache_is_read(release):
    model, cache = release_models.residual()[0], release / "residual.calibration"
    engine = tensorkiln.build(model, "int8", "cpu", calibration_cache=cache)
    check(release / "residual-int8-cpu.engine", engine.run)
    assert layer_types(engine)["widen"] == "int8"


@each_release
def test_a_cache_of_kernels_changes_no_engine(release, nvrtc, tmp_path, kiln):
    (tmp_path / "model").write_bytes(release_models.one_kernel()[0].SerializeToString())
    shutil.copytree(release / "cache", tmp_path / "kept")
    for cache in ("kept", "empty"):
        words = "build", "model", "-o", f"{cache}.engine", "--device", "cuda:sm_90"
        kiln(*words, cwd=tmp_path, env=os.environ | {"KILN_CACHE_DIR": cache})
    assert (tmp_path / "kept.engine").read_bytes() == (tmp_path / "empty.engine").read_bytes()


def test_the_public_surface_only_grows():
    pytest.importorskip("pyarrow", reason="`kiln batch --help` needs it")
    present = set(surface())
    for release in RELEASES:
        promised = (release / "surface.txt").read_text().splitlines()
        assert [line for line in promised if line not in present] == []


@pytest.mark.parametrize("name", OPTION_STRUCTS)
def test_options_end_without_padding(name):
    """A field that is added there would not change the size that tells the versions apart."""
    last = ffi.typeof(name).fields[-1][1]
    assert last.offset + ffi.sizeof(last.type) == ffi.sizeof(name)
