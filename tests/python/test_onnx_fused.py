"""ONNX Runtime's own operators, which optimised and quantised models contain."""

import numpy as np
import pytest
from onnx import helper

import tensorkiln
from support import assert_close, compare, make_model, node, operators, random, reference

HEADS, WIDTH = 2, 16
SIZE = WIDTH // HEADS


def one_node(op, inputs, outputs, feeds, weights=None, **attributes):
    """In `inputs` and `outputs`, "-" is an absent one."""
    inputs, outputs = ([n.strip("-") for n in names.split()] for names in (inputs, outputs))
    fused = node(op, inputs, outputs, domain="com.microsoft", **attributes)
    model = make_model([fused], feeds, list(filter(None, outputs)), weights, opset=17)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def check(op, inputs, outputs, feeds, weights=None, *, device, tolerance=None, **attributes):
    model = one_node(op, inputs, outputs, feeds, weights, **attributes)
    return compare(model, feeds, device=device, tolerance=tolerance)


def tensors(**shapes):
    return {name: random(*shape, seed=i) / 2 for i, (name, shape) in enumerate(shapes.items())}


def masks(queries, keys):
    flags = np.int32(np.arange(keys) < [[keys], [keys - 2]])
    return {
        "none": {},
        "ends": {"mask": np.int32([keys, keys - 2])},
        "ends and starts": {"mask": np.int32([keys, keys - 1, 0, 1])},
        "flags": {"mask": flags},
        "flags for each query": {"mask": np.repeat(flags[:, None], queries, 1)},
    }


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Gelu", "x", {}),
        ("FastGelu", "x", {}),
        ("FastGelu", "x bias", {}),
        ("BiasGelu", "x bias", {}),
        ("QuickGelu", "x", {"alpha": 1.3}),
        ("FusedMatMul", "x w", {"alpha": 0.5, "transB": 1}),
        ("SkipLayerNormalization", "x skip gain", {}),
        ("SkipLayerNormalization", "x skip gain shift bias", {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", "x skip gain bias", {"epsilon": 0.1}),
    ],
)
def test_pointwise_steps_and_norms(op, inputs, attributes, device):
    feeds = tensors(x=(2, 5, WIDTH), skip=(2, 5, WIDTH))
    weights = tensors(bias=[WIDTH], gain=[WIDTH], shift=[WIDTH], w=(7, WIDTH))
    outputs = "y - - sum" if "Skip" in op else "y"
    check(op, inputs, outputs, feeds, weights, device=device, **attributes)


@pytest.mark.parametrize("rest", ["", "mask", "mask places"])
def test_embeddings_with_their_norm(rest, device):
    rng = np.random.default_rng(0)
    feeds = {name: rng.integers(0, 2, (2, 5), np.int32) for name in ("ids", "kinds", "places")}
    feeds |= masks(5, 5)["flags"]
    weights = tensors(words=(9, WIDTH), at=(8, WIDTH), of=(2, WIDTH), gain=[WIDTH], shift=[WIDTH])
    inputs = f"ids kinds words at of gain shift {rest}"
    check("EmbedLayerNormalization", inputs, "y ends sum", feeds, weights, device=device)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", masks(1, 3))
@pytest.mark.parametrize("past", [0, 3])
def test_attention(past, mask, causal, device):
    if causal and mask == "ends and starts":
        mask = "ends"  # A query before the start has no key, and no defined result.
    feeds = tensors(x=(2, 5, WIDTH), past=(2, 2, HEADS, past, SIZE)) | masks(5, 5 + past)[mask]
    weights = tensors(w=(WIDTH, 3 * WIDTH), bias=[3 * WIDTH])
    inputs = f"x w bias {'mask' if 'mask' in feeds else '-'} {'past' if past else '-'}"
    options = {"num_heads": HEADS, "unidirectional": causal, "device": device}
    engine = check("Attention", inputs, "y present" if past else "y", feeds, weights, **options)
    assert operators(engine)["Attention"] == 1


def test_attention_with_narrow_values_a_scale_and_a_bias(device):
    feeds = tensors(x=(2, 5, WIDTH), extra=(1, HEADS, 5, 5))
    weights = tensors(w=(WIDTH, 40), bias=[40])
    options = {"num_heads": HEADS, "qkv_hidden_sizes": [16, 16, 8], "scale": 0.7}
    check("Attention", "x w bias - - extra", "y", feeds, weights, device=device, **options)


@pytest.mark.parametrize(
    ("inputs", "causal"),
    [
        ("q k v", 0),
        ("q q q", 1),
        ("q k v bias mask extra", 0),
        ("q split_k split_v", 0),
        ("q q q bias - - split_k split_v", 1),
    ],
)
def test_multi_head_attention(inputs, causal, device):
    feeds = tensors(q=(2, 5, WIDTH), k=(2, 7, WIDTH), v=(2, 7, WIDTH), extra=(2, HEADS, 5, 7))
    feeds |= tensors(split_k=(2, HEADS, 7, SIZE), split_v=(2, HEADS, 7, SIZE))
    feeds |= masks(5, 7)["flags"]
    outputs = "y keys values" if len(inputs.split()) == 8 else "y"
    options = {"num_heads": HEADS, "unidirectional": causal, "device": device}
    check("MultiHeadAttention", inputs, outputs, feeds, tensors(bias=[3 * WIDTH]), **options)


def angles(positions, pairs):
    turns = random(positions, pairs)
    return {"cos": np.cos(turns), "sin": np.sin(turns)}


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 5, WIDTH), (2, HEADS, 5, SIZE)])
@pytest.mark.parametrize("places", [[3], [[0, 1, 2, 3, 4], [8, 2, 2, 1, 0]]])
def test_rotary_embedding(places, shape, interleaved, device):
    feeds = {"x": random(*shape), "places": np.int64(places)}
    options = {"interleaved": interleaved, "device": device}
    check("RotaryEmbedding", "x places cos sin", "y", feeds, angles(9, SIZE // 2), **options)


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (3, 5), (3, 2)])
def test_one_way_attention_over_other_keys_than_its_queries(queries, keys, device):
    feeds = tensors(q=(2, queries, WIDTH), k=(2, keys, WIDTH), v=(2, keys, WIDTH))
    check(
        "MultiHeadAttention", "q k v", "y", feeds, num_heads=HEADS, unidirectional=1, device=device
    )


def test_rotary_embedding_reads_no_more_of_its_tables_than_it_turns(device):
    feeds, wide = {"x": random(2, 5, WIDTH), "places": np.int64([3])}, angles(9, SIZE // 2)

    def model(tables):
        options = {"num_heads": HEADS, "rotary_embedding_dim": 4}
        return one_node("RotaryEmbedding", "x places cos sin", "y", feeds, tables, **options)

    want = reference(model({name: table[:, :2] for name, table in wide.items()}), feeds)
    assert_close(tensorkiln.build(model(wide), device=device).run(feeds)["y"], want["y"])


@pytest.mark.parametrize(
    "attributes", [{}, {"do_rotary": 1}, {"local_window_size": 3}, {"softcap": 0.5}, {"causal": 0}]
)
@pytest.mark.parametrize(("past", "length"), [(0, 5), (6, 1)])
def test_group_query_attention(past, length, attributes, device):
    feeds = tensors(q=(2, length, 64), k=(2, length, 32), v=(2, length, 32))
    feeds |= tensors(keys=(2, 2, past, 16), values=(2, 2, past, 16))
    feeds |= {"last": np.int32([past + length - 1] * 2), "total": np.int32(past + length)}
    inputs = "q k v keys values last total" + " cos sin" * ("do_rotary" in attributes)
    options = {"num_heads": 4, "kv_num_heads": 2, "device": device} | attributes
    check("GroupQueryAttention", inputs, "y new_k new_v", feeds, angles(9, 8), **options)


@pytest.mark.parametrize(
    ("activation", "parameters"), [("Relu", []), ("Clip", [0.0, 0.6]), ("HardSigmoid", [0.2, 0.5])]
)
def test_fused_convolution(activation, parameters, device):
    options = {"activation": activation, "pads": [1] * 4, "device": device}
    options |= {"activation_params": parameters} if parameters else {}
    weights = tensors(w=(4, 3, 3, 3), bias=[4])
    check("FusedConv", "x w bias", "y", tensors(x=(2, 3, 6, 7)), weights, **options)


@pytest.mark.parametrize("zero_points", ["", "zeroes"])
def test_products_with_weights_of_four_bits(zero_points, device):
    rng = np.random.default_rng(0)
    weights = {"w": rng.integers(0, 256, (6, 3, 8), np.uint8), "scales": random(18)}
    weights["zeroes"] = rng.integers(0, 256, 12, np.uint8)
    options = {"K": 40, "N": 6, "bits": 4, "block_size": 16, "device": device}
    check("MatMulNBits", f"x w scales {zero_points}", "y", tensors(x=(2, 40)), weights, **options)


def test_what_is_missing_is_refused_by_name():
    feeds, weights = tensors(x=(2, 5, WIDTH)), tensors(w=(WIDTH, 3 * WIDTH))
    model = one_node("Attention", "x w", "y", feeds, weights, num_heads=HEADS, do_rotary=1)
    with pytest.raises(tensorkiln.UnsupportedError, match="Attention_y.*'do_rotary'"):
        tensorkiln.build(model, device="cpu")


@pytest.mark.parametrize(
    ("op", "inputs", "flag", "message"),
    [
        ("GroupQueryAttention", "x x x - - x x", "sliding_window_cache", "sliding_window_cache"),
        ("MatMulNBits", "x x x", "weight_prepacked", "optimised for one GPU"),
    ],
)
def test_layouts_of_one_provider_are_refused(op, inputs, flag, message):
    model = one_node(op, inputs, "y", tensors(x=(2, 5, WIDTH)), **{flag: 1})
    with pytest.raises(tensorkiln.UnsupportedError, match=message):
        tensorkiln.build(model, device="cpu")
