"""The example plugin."""

import numpy as np
import pytest

import tensorkiln.compat.tensorrt as trt
from support import assert_close, compile_example_plugin, make_model, node, random
from trt_support import Trial


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_example_plugin(tmp_path_factory.mktemp("plugin"))


def test_an_engine_names_its_plugin_and_never_loads_it(kiln, library, tmp_path, device):
    nodes = [
        node("Relu", "x", "a"),
        node("ScaledSquare", "a", "b", domain="com.example", scale=0.5),
        node("Add", "b x", "y"),
    ]
    model, engine, x = tmp_path / "m.onnx", tmp_path / "m.engine", random(7, 100)
    model.write_bytes(make_model(nodes, {"x": ["n", 100]}, "y").SerializeToString())
    np.save(tmp_path / "x.npy", x)
    build = "build", model, "-o", engine, "--device", device
    assert "--plugin" in kiln(*build, status=1).stderr
    kiln(*build, "--plugin", library)
    run = "run", engine, "--input", tmp_path / "x.npy", "--save", tmp_path
    assert "plugin 'ScaledSquare' (version 1)" in kiln(*run, status=1).stderr
    kiln(*run, "--plugin", library)
    assert_close(np.load(tmp_path / "y.npy"), 0.5 * x.clip(0) ** 2 + x)
    kiln("trtexec", f"--loadEngine={engine}", f"--plugins={library}", "--duration=0", "--warmUp=0")
    assert "m.onnx" in kiln(*run, "--plugin", model, status=1).stderr


def test_the_registry_gives_loaded_plugins(library, device):
    t, x, registry = Trial(), random(3, 90), trt.get_plugin_registry()
    assert registry.load_library(str(library))
    field = trt.PluginField("scale", np.float32([3]), trt.PluginFieldType.FLOAT32)
    creator = registry.get_plugin_creator("ScaledSquare", "1")
    named_as_arguments = [trt.PluginField(name, np.float32([1])) for name in ("op", "count")]
    plugin = creator.create_plugin(
        "square", trt.PluginFieldCollection([field, *named_as_arguments])
    )
    t.expect(t.add_plugin_v2([t.input(x)], plugin), 3 * x * x)
    t.expect(t.add_plugin_v3([t.input(2 * x)], [], plugin), 12 * x * x)
    t.check()
    t.add_plugin_v2([t.input(np.int32([1]))], plugin)
    assert "one float32 tensor" in t.failure()
