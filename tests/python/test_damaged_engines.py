"""Of 10,000 engines that are cut short or have bits flipped, each gives an error or is right."""

import struct
from collections import Counter

import numpy as np
import pytest

import tensorkiln
from small_models import DIGITS, convnet, repeated_product
from support import random

IMAGE = {"image": random(2, 3, 12, 12)}
ENGINES = {
    "fp32": (convnet(), {}, IMAGE),
    "int8": (convnet(), {"precision": "int8", "calibration": [IMAGE]}, IMAGE),
    "refittable": (convnet(), {"precision": "bf16", "refittable": True}, IMAGE),
    "loop": (repeated_product(), {}, {"count": np.int64(3), "x": random(2, 2)}),
    "trained": (DIGITS, {"precision": "fp16"}, None),
}
FILES_EACH = 2000


def damage(whole, rng):
    """The weights are most of a file, so every part gets an equal share instead."""
    (count,) = struct.unpack_from("<I", whole, 12)
    sections = [struct.unpack_from("<QQ", whole, 48 + 32 * i) for i in range(count)]
    parts = [(0, len(whole)), (0, 32 * (count + 1)), *(s for s in sections if s[1])]
    start, size = parts[rng.integers(len(parts))]
    if rng.random() < 0.25:
        return whole[: start + rng.integers(size)]
    file = bytearray(whole)
    for bit in rng.choice(8 * size, rng.choice([1, 1, 2, 8]), replace=False):
        file[start + bit // 8] ^= 1 << bit % 8
    return file


@pytest.mark.filterwarnings("ignore::tensorkiln.KilnWarning")
@pytest.mark.parametrize("kind", ENGINES)
def test_a_damaged_engine_gives_an_error_or_the_right_answer(kind, device, tmp_path):
    model, options, feeds = ENGINES[kind]
    path = tmp_path / "model.engine"
    tensorkiln.build(model, device=device, **options).save(path)
    whole, intact = path.read_bytes(), tensorkiln.load(path, device=device)
    feeds = feeds or {p.name: random(*(n or 2 for n in p.shape)) for p in intact.inputs}
    ports, want = (intact.inputs, intact.outputs), intact.run(feeds)
    rng, outcomes = np.random.default_rng(0), Counter()
    for _ in range(FILES_EACH):
        path.unlink()
        path.write_bytes(damage(whole, rng))
        outcome = "refused on opening"
        try:
            engine = tensorkiln.load(path, device=device)
            assert (engine.inputs, engine.outputs) == ports
            outcome = "refused before the first result"
            np.testing.assert_equal(engine.run(feeds), want)
            outcome = "right"
        except tensorkiln.EngineFileError as error:
            assert "model.engine" in str(error)
        outcomes[outcome] += 1
    print(dict(outcomes))
    assert outcomes["refused on opening"] > FILES_EACH / 2
