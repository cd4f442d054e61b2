"""Refitting from a model and by name, and the size of a refittable engine."""

import numpy as np
import pytest

import tensorkiln
from nets import Net
from support import TOLERANCES, assert_close, make_model, node, random, reference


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


def convolutions():
    """Folded batch norms, a padded channel count, a reordered classifier, and odd rows."""
    net = Net(x=["n", 3, 8, 8])
    x = net.Relu(net.batch_norm(net.conv("x", 3, 40, 3), 40))
    x = net.Relu(net.batch_norm(net.conv(x, 40, 96, 3), 96))
    weights, scale = net.weights[net.nodes[-3].input[1]], net.weights[net.nodes[-2].input[1]]
    weights[5], scale[7], scale[9] = 0, 0, 1e-7
    x = net.Add(net.conv(x, 96, 96, 3, group=96), net.conv(x, 96, 96, 3, group=2))
    x = net.ConvTranspose(x, net.weight(96, 32, 2, 2, scale=0.1), strides=[2, 2])
    return net, net.Gemm(net.Flatten(x), net.weight(24, 32 * 16 * 16, scale=0.01), transB=1)


def projections():
    """Siblings that are joined, a transposed weight that is shared, and a recurrent layer."""
    net = Net(x=["n", 6, 192])
    x = net.Add(*(net.Tanh(net.linear("x", 192, 192)) for _ in range(2)))
    shared = net.weight(192, 192, scale=0.07)
    x = net.MatMul(net.Relu(net.MatMul(x, shared)), net.Transpose(shared))
    gates = net.weight(2, 256, 192, scale=0.07), net.weight(2, 256, 64, scale=0.1)
    return net, net.LSTM(x, *gates, hidden_size=64, direction="bidirectional")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("make", [convolutions, projections])
def test_weights_are_stored_once_and_each_can_be_replaced(tmp_path, make, precision, device):
    net, output = make()
    for refittable in (False, True):
        engine = tensorkiln.build(net.model(output), precision, device, refittable=refittable)
        engine.save(tmp_path / str(refittable))
    extra = (tmp_path / "True").stat().st_size - (tmp_path / "False").stat().st_size
    assert extra < 0.03 * sum(weight.nbytes for weight in net.weights.values())

    engine, feeds = tensorkiln.load(tmp_path / "True", device), net.feeds()
    for name, weight in net.weights.items():
        net.weights[name] = np.roll(weight, 1)
        engine = engine.refit({name: net.weights[name]})
        want = reference(net.model(output), feeds)[output]
        assert_close(engine.run(feeds)[output], want, TOLERANCES[precision], name)


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.filterwarnings("ignore:this engine was built for cuda")
def test_an_engine_that_was_lowered_again_is_refitted(tmp_path):
    net, output = projections()
    engine = tensorkiln.build(net.model(output), "fp16", "cuda:sm_87", effort=0, refittable=True)
    engine.save(tmp_path / "gpu")
    tensorkiln.load(tmp_path / "gpu", "cpu").save(tmp_path / "cpu")
    got = tensorkiln.load(tmp_path / "cpu", "cpu").refit({}).run(net.feeds())[output]
    assert_close(got, reference(net.model(output), net.feeds())[output], TOLERANCES["fp16"])
