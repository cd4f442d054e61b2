"""The example plugin, and refitting."""

import numpy as np
import pytest

import tensorkiln
import tensorkiln.compat.tensorrt as trt
from support import assert_close, compile_example_plugin, make_model, node, random, reference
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
    plugin = creator.create_plugin("square", trt.PluginFieldCollection([field]))
    t.expect(t.add_plugin_v2([t.input(x)], plugin), 3 * x * x)
    t.expect(t.add_plugin_v3([t.input(2 * x)], [], plugin), 12 * x * x)
    t.check()
    t.add_plugin_v2([t.input(np.int32([1]))], plugin)
    assert "one float32 tensor" in t.failure()


def folded_model(seed, outputs=4):
    """The passes fold its batch norm into the convolution."""
    nodes = [node("Conv", "x w", "a"), node("BatchNormalization", "a g b m v", "y")]
    weights = {name: random(outputs, seed=seed + index) for index, name in enumerate("gbmv")}
    weights.update(w=random(outputs, 3, 3, 3, seed=seed), v=abs(weights["v"]) + 1)
    return make_model(nodes, {"x": ["n", 3, 6, 6]}, "y", weights)


def test_refit_from_a_model(kiln, tmp_path, device):
    models = {"old": folded_model(0), "new": folded_model(9), "other": folded_model(0, 5)}
    for name, model in models.items():
        (tmp_path / name).write_bytes(model.SerializeToString())
    kiln("build", "old", "-o", "e", "--device", device, cwd=tmp_path)
    assert "--refittable" in kiln("refit", "e", "new", "-o", "e", status=2, cwd=tmp_path).stderr
    kiln("build", "old", "-o", "e", "--device", device, "--refittable", cwd=tmp_path)
    assert (
        "not the engine's" in kiln("refit", "e", "other", "-o", "e", status=2, cwd=tmp_path).stderr
    )
    done = kiln("refit", "e", "new", "-o", "e", cwd=tmp_path)
    assert "chosen again" not in done.stderr
    feeds = {"x": random(2, 3, 6, 6)}
    assert_close(
        tensorkiln.load(tmp_path / "e").run(feeds)["y"], reference(models["new"], feeds)["y"]
    )


def test_refit_by_name(device):
    old = tensorkiln.build(folded_model(0), device=device, refittable=True)
    feeds, shift = {"x": random(2, 3, 6, 6)}, np.float32([1, 2, 3, 4])
    want = reference(folded_model(0), feeds)["y"]
    new = old.refit({"b": random(4, seed=1) + shift})
    assert_close(new.run(feeds)["y"], want + shift[:, None, None])
    assert_close(old.run(feeds)["y"], want)
    with pytest.raises(tensorkiln.ArgumentError, match="(?s)no weight named 'ww'.*'b' are 4 of"):
        old.refit({"ww": shift, "b": shift[:2]})
