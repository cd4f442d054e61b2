"""Time Keras networks that TensorFlow saved at batch 1, rebatched, beside their ONNX exports.

    python -m bench.rebatching --models build/models

The ONNX export has an open batch. Each engine's output is checked against TensorFlow's.

The engines take turns of one run, and a ratio is the median over the turns, so that the machine's
moods cancel. Each round opens them anew, in other memory. A second ONNX engine shows the noise.
"""

import argparse
import pickle
import sys
import time
from pathlib import Path

import numpy as np

import tensorkiln

from .cpu import TOLERANCES, print_header, print_row, relative_error
from .cpu_peers import Feed

SIDES = {"keras_resnet50": 224, "keras_inception_v3": 299}
FILES = {"ONNX": "open.onnx", "SavedModel": "saved_model", "Frozen graph": "frozen.pb"}
LARGEST_BATCH = 32
PAUSE_SECONDS = 0.003  # In which the last engine's threads stop spinning.


def export(name: str, folder: Path) -> None:
    """Writes the expected results last, so that a folder that has them is whole."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    from .models import keras, model

    folder.mkdir(parents=True, exist_ok=True)
    side = SIDES[name]
    net = keras.network(name, side)
    keras.write_onnx(net, folder / FILES["ONNX"])
    signature = [tf.TensorSpec((1, side, side, 3), tf.float32, name="input")]
    net.export(str(folder / FILES["SavedModel"]), input_signature=signature, verbose=False)
    single = tf.function(lambda x: net(x, training=False)).get_concrete_function(*signature)
    frozen = convert_variables_to_constants_v2(single).graph.as_graph_def()
    (folder / FILES["Frozen graph"]).write_bytes(frozen.SerializeToString())
    pictures = model.pictures(np.random.default_rng(1), (LARGEST_BATCH, 3, side, side))
    pictures = np.ascontiguousarray(pictures.transpose(0, 2, 3, 1))
    logits = np.concatenate([single(picture[None]) for picture in pictures])
    if logits.std(axis=0).mean() < 0.01 * logits.std():
        raise RuntimeError(f"the outputs of {name} hardly depend on its input")
    np.savez(folder / "expected.npz", input=pictures, logits=logits)


def engine_bytes(path: Path, side: int, threads: int) -> bytes:
    shapes = {"input": f"1..{LARGEST_BATCH}x{side}x{side}x3"}
    return pickle.dumps(tensorkiln.build(path, device="cpu", shapes=shapes, threads=threads))


def one_round(stored: list[bytes], feed: Feed, turns: range) -> tuple[np.ndarray, list[np.ndarray]]:
    """Milliseconds by turn and engine, and each engine's output. Each turn has another order."""
    engines = [pickle.loads(data) for data in stored]
    outputs = [next(iter(engine.run(feed).values())) for engine in engines]
    times = np.zeros((len(turns), len(engines)))
    for row, turn in enumerate(turns):
        for index in np.roll(np.arange(len(engines)), turn):
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            engines[index].run(feed)
            times[row, index] = 1e3 * (time.perf_counter() - start)
    return times, outputs


def compare(name: str, folder: Path, options: argparse.Namespace) -> bool:
    """Prints a row for each batch size. False if an output is wrong."""
    if not (folder / "expected.npz").exists():
        export(name, folder)
    expected = np.load(folder / "expected.npz")
    stored = [engine_bytes(folder / file, SIDES[name], options.threads) for file in FILES.values()]
    is_right = True
    for batch in options.batch:
        feed, logits = {"input": expected["input"][:batch]}, expected["logits"][:batch]
        count = max(2, options.samples // batch)
        rounds = [
            one_round([*stored, stored[0]], feed, range(i * count, (i + 1) * count))
            for i in range(options.rounds)
        ]
        error = np.max([relative_error([y], [logits]) for _, outputs in rounds for y in outputs])
        times = np.concatenate([times for times, _ in rounds])
        ratios = np.median(times[:, 1:] / times[:, :1], axis=0)
        cells = [f"{np.median(times[:, 0]):.1f}", *(f"{ratio:.3f}" for ratio in ratios)]
        print_row(f"{name}, {batch}", *cells, f"{error:.1e}")
        is_right &= bool(error <= TOLERANCES["fp32"])
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=list(SIDES), metavar="MODEL", help=" or ".join(SIDES))
    add("--batch", type=int, nargs="+", default=[1, LARGEST_BATCH])
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=5)
    add("--samples", type=int, default=24, help="that each engine takes in a round")
    add("--models", type=Path, default=Path("build/models"), help="where exported models are kept")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SIDES):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    if not all(1 <= batch <= LARGEST_BATCH for batch in options.batch):
        parser.error(f"a batch must be from 1 to {LARGEST_BATCH}")
    print_header("Model, batch", "ONNX (ms)", *list(FILES)[1:], "ONNX again", "Largest error")
    results = [compare(name, options.models / f"{name}_batch1", options) for name in options.names]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
