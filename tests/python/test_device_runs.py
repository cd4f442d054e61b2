"""What must hold on every device, and tensors and streams that come from GPU frameworks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkiln
from nets import Net
from small_models import convnet, repeated_product
from support import assert_close, compare, make_model, node, random, reference


def images(batch, seed=0):
    return {"image": random(batch, 3, 12, 12, seed=seed)}


def logits_of(feeds):
    return reference(convnet(), feeds)["logits"]


@pytest.fixture(scope="module")
def engine(device):
    return tensorkiln.build(convnet(), device=device)


@pytest.fixture(scope="module")
def lookup(device):
    inputs = {"rows": (np.int64, ["n"])}
    model = make_model([node("Gather", "table rows", "y")], inputs, "y", {"table": random(5, 4)})
    return tensorkiln.build(model, device=device)


@pytest.fixture(scope="module")
def torch(gpu):
    return pytest.importorskip("torch")


def test_a_batch_of_0_between_others(device):
    net = Net(x=["n", 3, 6, 6])
    pooled = net.GlobalAveragePool(net.Relu(net.conv("x", 3, 8, 3)))
    model = net.model(net.Softmax(net.linear(net.Flatten(pooled), 8, 4)))
    compare(model, *(net.feeds(size) for size in (2, 0, 2, 0, 3)), device=device)


def test_a_loop_runs_as_often_as_an_input_says(device):
    runs = [{"count": np.array(count), "x": random(2, 2)} for count in (3, 0, 10, 1)]
    compare(repeated_product(), *runs, device=device)


def test_an_if_follows_a_computed_condition(device):
    net = Net(x=["n", 4])
    is_positive = net.Greater(net.ReduceSum(net.Tanh("x"), keepdims=0), 0.0)
    wider = net.region(lambda: [net.Relu(net.linear("x", 4, 8))])
    same = net.region(lambda: [net.Neg("x")])
    model = net.model(net.Sigmoid(net.If(is_positive, then_branch=wider, else_branch=same)))
    compare(model, *({"x": random(30, 4) + shift} for shift in (3, -3, 3, 3, -3)), device=device)


def test_an_index_out_of_range_fails_only_its_own_run(lookup):
    for _ in range(3):
        with pytest.raises(tensorkiln.KilnError, match="index 5 is out of range"):
            lookup.run(np.array([0, 5]))
        assert_close(lookup.run(np.array([4, -5]))["y"], random(5, 4)[[4, 0]])


def test_threads_run_at_once(engine):
    def work(seed):
        feeds = images(1 + seed % 3, seed)
        want = logits_of(feeds)
        for _ in range(3):
            assert_close(engine.run(feeds)["logits"], want)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_run_returns_before_the_stream_has_reached_it(engine, torch):
    feeds, stream = images(3), torch.cuda.Stream()
    source = torch.from_numpy(feeds["image"]).cuda()
    image = torch.zeros_like(source)
    for _ in range(2):
        engine.run(image)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        engine.run(image)
        torch.cuda._sleep(1 << 30)
        image.copy_(source)
        logits = engine.run(image)["logits"]
        assert not stream.query()
        assert_close(logits.cpu().numpy(), logits_of(feeds))


def test_many_runs_in_flight_keep_their_own_tensors(engine, torch):
    all_feeds = [images(2 + seed % 2, seed) for seed in range(24)]
    tensors = [torch.from_numpy(feeds["image"]).cuda() for feeds in all_feeds]
    streams = [torch.cuda.Stream(), torch.cuda.Stream(), None]
    torch.cuda._sleep(1 << 28)
    results = [engine.run(x, stream=streams[i % 3])["logits"] for i, x in enumerate(tensors)]
    torch.cuda.synchronize()
    for feeds, logits in zip(all_feeds, results):
        assert_close(logits.cpu().numpy(), logits_of(feeds))


def test_pytorch_captures_a_run_in_its_own_graph(engine, torch):
    image, graph = torch.zeros(4, 3, 12, 12, device="cuda"), torch.cuda.CUDAGraph()
    engine.run(image)
    with torch.cuda.graph(graph):
        doubled = 2 * engine.run(image)["logits"]
    for seed in range(2):
        image.copy_(torch.from_numpy(images(4, seed)["image"]))
        graph.replay()
        assert_close(doubled.cpu().numpy(), 2 * logits_of(images(4, seed)))


def test_a_pinned_input_may_change_once_the_run_returns(engine, torch):
    pinned = torch.from_numpy(images(3)["image"]).pin_memory()
    out = torch.empty(3, 5, device="cuda")
    for _ in range(3):
        pinned.copy_(torch.from_numpy(images(3)["image"]))
        torch.cuda._sleep(1 << 26)
        engine.run(pinned, out={"logits": out})
        pinned.zero_()
        assert_close(out.cpu().numpy(), logits_of(images(3)))


def test_waiting_reports_the_fault_of_an_enqueued_run(lookup, torch):
    lookup.run(torch.tensor([1, 7], device="cuda"))
    with pytest.raises(tensorkiln.KilnError, match="index 7 is out of range"):
        lookup.wait()
    assert_close(lookup.run(torch.tensor([1], device="cuda"))["y"].cpu().numpy(), random(5, 4)[1:2])
    lookup.wait()


def test_cupy_arrays_and_streams(engine, gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        image, out = cupy.asarray(images(3)["image"]), cupy.empty((3, 5), np.float32)
        engine.run(image, out={"logits": out}, stream=stream)
        assert_close(out.get(), logits_of(images(3)))


def test_running_out_of_memory_leaves_the_engine_usable(gpu):
    net = Net(x=["n"])
    table = net.Sin(net.Mul(net.Unsqueeze("x", [1]), "x"))
    model = net.model(net.ReduceMax(net.CumSum(table, np.array(0))))
    engine = compare(model, net.feeds(5), device=gpu)
    with pytest.raises(MemoryError, match="the GPU is out of memory"):
        engine.run(net.feeds(1 << 18))
    for name, want in reference(model, net.feeds(5)).items():
        assert_close(engine.run(net.feeds(5))[name], want)
