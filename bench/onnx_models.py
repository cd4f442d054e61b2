"""Checks whole ONNX models against ONNX Runtime, each at several shapes from one engine.

    python -m bench.onnx_models --models build/models families tf2onnx published vision

A name that ends in "_dynamo" is exported with torch.export.
"""

from __future__ import annotations

import argparse
import itertools
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tensorkiln

from . import models
from .models import keras, published, samples, text
from .onnx_peer import TOLERANCES, Feed, Peer, error_of

MINILM = "Xenova/all-MiniLM-L6-v2"
GREEDY_TOKENS = 20
GROUPS = {
    "families": "resnet18_trained resnet50_trained mobilenet_v2 mobilenet_v3 inception_v3 "
    "efficientnet_b0 densenet121",
    "tf2onnx": " ".join(keras.FAMILIES),
    "published": "bert_trained minilm gpt2_trained vit_trained detr_trained "
    "whisper_encoder_trained whisper_decoder_trained",
    "transformers": "bert gpt2_past vit_b_16",
    "vision": "yolov8s yolov8s_fixed yolov8s_seg yolov8s_nms unet deeplabv3 mask_rcnn",
}


def empty_cache(batch: int) -> Feed:
    return {f"past.{name}": np.zeros((batch, 12, 0, 64), np.float32) for name in text.CACHE}


def greedy_tokens(runner: Peer | tensorkiln.Engine) -> list[int]:
    feed = samples.tokens(published.GPT2, 1) | empty_cache(1)
    chosen: list[int] = []
    while len(chosen) < GREEDY_TOKENS:
        results = runner.run(feed)
        chosen.append(int(results["logits"][0, -1].argmax()))
        feed["input_ids"] = np.array([chosen[-1:]])
        feed["attention_mask"] = np.pad(feed["attention_mask"], ((0, 0), (0, 1)), "edge")
        feed |= {f"past.{name}": results[f"present.{name}"] for name in text.CACHE}
    return chosen


def text_feeds(name: str) -> Iterator[Feed]:
    tokenizer = published.GPT2 if name == "gpt2_trained" else published.BERT
    for batch, repeats in ((1, 1), (4, 1), (2, 9)):
        feed = samples.tokens(tokenizer, batch, repeats)
        if name == "bert_trained":
            feed.pop("token_type_ids", None)
        yield feed | empty_cache(batch) if name == "gpt2_trained" else feed
    if name == "gpt2_trained":
        yield models.feed(name, batch=2)


def speech_feeds(name: str, options: argparse.Namespace) -> Iterator[Feed]:
    for batch in (1, 2, 3):
        feed = {"input_features": samples.spectrograms(published.WHISPER, options.speech, batch)}
        if name == "whisper_decoder_trained":
            encoder = Peer(models.export("whisper_encoder_trained", options.models))
            feed = {
                "input_ids": samples.tokens(published.WHISPER, batch, batch)["input_ids"],
                "encoder_hidden_states": encoder.run(feed)["last_hidden_state"],
            }
        yield feed


def feeds(name: str, options: argparse.Namespace) -> Iterator[Feed]:
    sizes = ((1, 256, 256), (2, 192, 320), (3, 288, 160))
    if name in ("bert_trained", "minilm", "gpt2_trained"):
        yield from text_feeds(name)
    elif name.startswith("whisper"):
        yield from speech_feeds(name, options)
    elif name.startswith("resnet") and name.endswith("trained"):
        yield from ({"input": samples.photographs(batch)} for batch in (1, 5, 32))
    elif name == "vit_trained":
        yield from ({"pixel_values": samples.photographs(batch)} for batch in (1, 2, 3))
    elif name == "detr_trained":
        yield from ({"pixel_values": samples.photographs(*size)} for size in sizes)
    elif name in keras.FAMILIES:
        yield from ({"input": samples.photographs(n).transpose(0, 2, 3, 1)} for n in (1, 2, 3))
    else:
        for seed, (batch, height, width) in enumerate(sizes):
            length = {"sequence": height // 8, "past": seed, "total": height // 8 + seed}
            yield models.feed(name, seed, batch=batch, height=height, width=width, **length)


def find_model(name: str, folder: Path) -> Path:
    if name == "minilm":
        import huggingface_hub

        return Path(huggingface_hub.hf_hub_download(MINILM, "onnx/model.onnx"))
    return models.export(name.removesuffix("_dynamo"), folder, dynamo=name.endswith("_dynamo"))


def check(name: str, precision: str, options: argparse.Namespace) -> bool:
    path = find_model(name, options.models)
    started = time.perf_counter()
    engine = tensorkiln.build(path, precision, options.device, effort=options.effort)
    seconds = time.perf_counter() - started
    peer, errors = Peer(path), []
    for feed in feeds(name.removesuffix("_dynamo"), options):
        got, want = engine.run(feed), peer.run(feed)
        if not all(array.any() for array in want.values()):
            raise ValueError(f"{name} has an output of zeroes or of nothing, which proves little")
        errors.append(max(error_of(got[output], want[output]) for output in want))
    matches = max(errors) <= TOLERANCES[precision]
    report = f"built in {seconds:.1f} s, errors " + " ".join(f"{error:.1e}" for error in errors)
    if name.startswith("gpt2_trained"):
        is_same = greedy_tokens(engine) == greedy_tokens(peer)
        report += f", {'the same' if is_same else 'different'} {GREEDY_TOKENS} greedy tokens"
        matches &= is_same
    print(f"{name:28} {precision} {'matches' if matches else 'DIFFERS'}: {report}", flush=True)
    return matches


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", help=f"models, or groups: {', '.join(GROUPS)}")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="for the exports")
    parser.add_argument("--speech", type=Path, default=samples.SPEECH_FOLDER, help="WAV files")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", nargs="+", default=["fp32"], choices=TOLERANCES)
    parser.add_argument("--effort", type=int, choices=range(4), help="as for kiln build")
    options = parser.parse_args()
    failures = 0
    names = (name for word in options.names for name in GROUPS.get(word, word).split())
    for name, precision in itertools.product(names, options.precision):
        try:
            failures += not check(name, precision, options)
        except tensorkiln.KilnError as error:
            print(f"{name:28} {precision} FAILS: {error}", flush=True)
            failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
