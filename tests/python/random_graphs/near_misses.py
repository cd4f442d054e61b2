"""Changes to one step of a recipe, after which a rule must decline or still be right.

Each takes the draft and the step, and changes the step in place. False if it does not apply.
"""

from dataclasses import dataclass

import numpy as np

from .values import Value

SIBLINGS = [
    ["Add", "Sub", "Mul"],
    ["Mul", "Div"],
    ["Min", "Max"],
    ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"],
    ["And", "Or", "Xor"],
    ["Neg", "Abs", "Relu", "Identity"],
    ["Sigmoid", "Tanh", "Erf", "Exp", "Sqrt"],
    ["ReduceMean", "ReduceSum", "ReduceMax"],
    ["Softmax", "LogSoftmax"],
]
SWAPPABLE = {"Concat", "Where", "MatMul", *(op for ops in SIBLINGS[:5] for op in ops)}
# The operands whose integers may be anything.
FREE_INTEGERS = {"Slice": (1, 2, 3), "Pad": (1,), "Gather": (1,), "Trilu": (1,), "Unsqueeze": (1,)}
FREE_INTEGERS |= dict.fromkeys(("Add", "Sub", *SIBLINGS[-2]), (1,))
# The operands that may be inputs of the model.
FEEDABLE = {"Slice": (1, 2), "Resize": (), "Squeeze": (), "Unsqueeze": (), "Pad": (1, 2)}


@dataclass
class Step:
    op: str
    operands: list
    attributes: dict
    is_exposed: bool = False  # Its result becomes an output, and so has one more reader.


def choose(g, step, accepts):
    places = [i for i, x in enumerate(step.operands) if x is not None and accepts(i, x)]
    return g.pick(*places) if places else None


def other_operator(g, step):
    others = [op for ops in SIBLINGS if step.op in ops for op in ops if op != step.op]
    step.op = g.pick(*others or [step.op])
    return bool(others)


def other_order(g, step):
    if step.op in SWAPPABLE:
        step.operands[-2:] = step.operands[:-3:-1]
    return step.op in SWAPPABLE


def other_number(g, step):
    at = choose(g, step, lambda _, x: isinstance(x, float) and abs(x) < 100)
    if at is not None:
        step.operands[at] *= g.pick(-1, 0, 0.5, 1.002, 1.1, 2)
    return at is not None


def other_integer(g, step):
    free = FREE_INTEGERS.get(step.op, ())
    at = choose(g, step, lambda i, x: i in free and isinstance(x, (int, list)) and np.size(x))
    if at is not None:
        numbers = np.array(step.operands[at])
        place = g.between(0, numbers.size - 1)
        numbers.flat[place] += g.pick(-1, 1) if abs(numbers.flat[place]) < 1000 else 0
        step.operands[at] = numbers.tolist()
    return at is not None


def other_axis(g, step):
    if "perm" in step.attributes:
        step.attributes["perm"] = g.rng.permutation(step.attributes["perm"]).tolist()
    elif step.op in ("Softmax", "Concat"):
        step.attributes["axis"] -= 1
    elif step.op.startswith("Reduce"):
        step.attributes["keepdims"] = 1 - step.attributes.get("keepdims", 1)
    else:
        return False
    return True


def other_operand(g, step):
    at = choose(g, step, lambda _, x: isinstance(x, Value) and x.dtype == np.float32)
    if at is None:
        return False
    x = step.operands[at]
    alike = [v for v in g.values.values() if (v.dtype, v.shapes) == (x.dtype, x.shapes)]
    step.operands[at] = g.pick(*alike[-4:])
    return step.operands[at] is not x


def another_reader(g, step):
    step.is_exposed = g.depth == 0
    return step.is_exposed


def shared_weights(g, step):
    """A second node reads the same constants."""
    x, *rest = step.operands
    if g.depth or not (isinstance(x, Value) and x.dtype == np.float32 and rest):
        return False
    if not any(isinstance(operand, np.ndarray) for operand in rest):
        return False
    g.emit(Step(step.op, [g.add("Sin", x), *rest], step.attributes, is_exposed=True))
    return True


def input_for_constant(g, step):
    allowed = FEEDABLE.get(step.op, range(9))
    at = choose(g, step, lambda i, x: i in allowed and not isinstance(x, Value))
    if at is None or g.depth or step.op.startswith("Reduce"):
        return False
    step.operands[at] = g.add_fixed_input(step.operands[at])
    return True


CHANGES = [
    other_operator,
    other_order,
    other_number,
    other_integer,
    other_axis,
    other_operand,
    another_reader,
    shared_weights,
    input_for_constant,
]
