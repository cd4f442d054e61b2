"""What a seed stands for: a graph, how it is built, and the runs that must agree."""

import pickle
import platform

import numpy as np

import tensorkiln

from . import attention, control, images, indexing, integers, movement, pointwise, sequences
from .draft import Draft
from .models import listing, model_of, retyped
from .values import assert_matches, is_well_conditioned

EVERYTHING = [
    recipe
    for family in (attention, control, images, indexing, integers, movement, pointwise, sequences)
    for recipe in family.RECIPES
]
# Recipes, and the ranks of input that suit them.
THEMES = [
    (images.RECIPES * 3 + pointwise.RECIPES + movement.RECIPES, (4, 4, 4, 4, 3, 5)),
    (attention.RECIPES * 4 + sequences.RECIPES * 2 + pointwise.RECIPES, (3,)),
    (movement.RECIPES * 2 + sequences.RECIPES + pointwise.RECIPES + [images.conv] * 4, (2, 3, 4)),
    (EVERYTHING + (control.RECIPES + indexing.RECIPES) * 3, (1, 2, 3, 4)),
    (EVERYTHING + integers.RECIPES * 3, (2, 3, 4, 4)),
]
# The build's precision, the model's own type, and the precision that sets the tolerance.
PRECISIONS = [("fp32", np.float32, "fp32")] * 9 + [
    *[(precision, np.float32, precision) for precision in ("fp16", "bf16", "int8") * 2],
    ("int8", np.float32, "int8"),
    ("fp32", np.float16, "fp16"),
    ("fp16", np.float16, "fp16"),
    ("fp32", np.float64, "fp32"),
]
KERNELS = [None, None, None, "scalar", "avx2" if platform.machine() == "x86_64" else "neon"]
# The sets of inputs that each run of a rebatched engine joins.
BATCHES = ([0, 1, 2], [1], [2, 2, 0, 1, 0])


class Case:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.precision, dtype, judged_as = PRECISIONS[rng.integers(len(PRECISIONS))]
        self.sizes = ["open", "open", "open", "empty", "fixed", "rebatched"][rng.integers(6)]
        all_sizes = [{"n": 2, "h": 9}, {"n": 1, "h": 12}, {"n": 3, "h": 6}]
        if self.sizes == "empty":
            all_sizes[2][rng.choice(["n", "n", "h"])] = 0
        elif self.sizes == "rebatched":
            all_sizes = all_sizes[:1] * 3
        g = self.draft = Draft(rng, all_sizes, judged_as, dtype)
        self.options = {"threads": g.pick(1, 1, 1, 1, 1, 3), "kernels": g.pick(*KERNELS)}
        self.is_reopened = g.chance(0.2)
        g.recipes, ranks = g.pick(*THEMES)
        shape = self.input_shape(g.pick(*ranks))
        g.pool += [g.add_input(shape) for _ in range(g.pick(1, 1, 2))]
        with np.errstate(all="ignore"):
            while not g.ends():
                g.grow(g.between(2, 7))
            self.outputs = g.ends()

    def input_shape(self, rank):
        g = self.draft
        batch = {"fixed": g.between(1, 2), "rebatched": 1}.get(self.sizes, "n")
        length = "h" if self.sizes != "fixed" and g.chance() else g.between(4, 12)
        channels = g.pick(1, 3, 4, 8, 16, 19, 32)
        if rank == 3 and g.chance(0.7):
            return [batch, length, channels]
        return [batch, channels, length, g.between(4, 9), 3][:rank]

    def runs(self, inputs, outputs):
        """Pairs of inputs and expected outputs."""
        g = self.draft

        def arrays(values, take):
            return {v.name: retyped(take(v), g.dtype) for v in values}

        if self.sizes != "rebatched":
            return [
                [arrays(values, lambda v, i=i: v.arrays[i]) for values in (inputs, outputs)]
                for i in range(g.set_count)
            ]
        # Samples whose results differ in size cannot be joined.
        batches = BATCHES if all(None not in v.shape for v in outputs) else ([0, 0], [1], [2] * 3)
        fixed = {v.name: retyped(v.arrays[0], g.dtype) for v in inputs if v.name in g.fixed_inputs}
        batched = [v for v in inputs if v.name not in fixed]
        return [
            [
                arrays(batched, lambda v, b=b: np.concatenate([v.arrays[i] for i in b])) | fixed,
                arrays(outputs, lambda v, b=b: np.stack([v.arrays[i] for i in b])),
            ]
            for b in batches
        ]

    def build(self, model, inputs, runs, device):
        """The optimised engine, and the graph as imported on the reference kernels."""
        g, shapes = self.draft, {}
        if self.sizes == "rebatched":
            for name in (v.name for v in inputs if v.name not in g.fixed_inputs):
                sizes = (str(size).replace("h", "?") for size in g.declared[name][1:])
                shapes[name] = "x".join(["1..4", *sizes])
        options = dict(self.options) if device == "cpu" else {"effort": 0}
        if self.precision == "int8":
            options |= {"calibration": [feeds for feeds, _ in runs], "calibration_method": "minmax"}
        engine = tensorkiln.build(model, self.precision, device, shapes=shapes, **options)
        if self.is_reopened:
            engine = pickle.loads(pickle.dumps(engine))
        plain = tensorkiln.build(
            model, device="cpu", shapes=shapes, unoptimized=True, kernels="reference", threads=1
        )
        return engine, plain

    def compare(self, outputs, device):
        model, inputs = model_of(self.draft, outputs)
        runs, precision = self.runs(inputs, outputs), self.draft.precision
        engine, plain = self.build(model, inputs, runs, device)
        for index, (feeds, expected) in enumerate(runs):
            references, results = plain.run(feeds), engine.run(feeds)
            for name, want in expected.items():
                label = f"run {index}: {name}"
                reference, got = (self.stacked(each[name], want) for each in (references, results))
                assert_matches(reference, want, precision, f"{label} on the reference kernels")
                assert_matches(got, want, precision, label)
                assert_matches(got, reference, precision, f"{label} beside the reference kernels")

    def stacked(self, got, want):
        """Rebatching joins samples along an axis of 1 only if the build can prove that size."""
        is_joined = self.sizes == "rebatched" and want.shape[1:2] == (1,) and got.ndim < want.ndim
        return got[:, None] if is_joined else got

    def check(self, device):
        """A failure shows the first value of the graph that fails alone, if there is one."""
        try:
            self.compare(self.outputs, device)
        except (AssertionError, tensorkiln.KilnError):
            g = self.draft
            made = [v for v in g.values.values() if v not in g.inputs]
            trials = [[v] for v in made if is_well_conditioned(v, g.precision)]
            for outputs in [*trials, self.outputs]:
                try:
                    self.compare(outputs, device)
                except (AssertionError, tensorkiln.KilnError) as error:
                    raise AssertionError(f"{error}\n{self.describe(outputs)}") from None
            raise

    def describe(self, outputs):
        g = self.draft
        model, inputs = model_of(g, outputs)
        how = f"{np.dtype(g.dtype)} model at {self.precision}, {self.sizes} sizes, {self.options}"
        ports = [f"{v.name}: {v.dtype}{g.declared[v.name]}" for v in inputs]
        return "\n".join([how, *ports, *listing(g, model.graph)])
