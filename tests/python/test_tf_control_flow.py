"""Conditions, loops and lists, in the Switch and Merge form and in the functional one."""

import numpy as np
import pytest

import tensorkiln
from support import operators, random
from tf_support import compare, graph_mode, tf, v1

X = random(4, 3)
both_forms = pytest.mark.parametrize("functional", [False, True])


@both_forms
def test_conditions_that_share_a_predicate_follow_each_other(functional, device):
    def network(x, p, q):
        for scale in (2.0, 3.0):
            x, y = tf.cond(p, lambda x=x: (x + 1, tf.exp(x)), lambda x=x: (x, tf.ones_like(x)))
            x = tf.tanh(x * scale + y)
        return tf.cond(
            q,
            lambda: tf.cond(p, lambda: x[:2], lambda: -x),
            lambda: tf.cond(q, lambda: x + 9, lambda: x[1:]),
        )

    runs = [[X, p, q] for p in (False, True) for q in (False, True)]
    compare(network, *runs, functional=functional, device=device)


@both_forms
def test_cases_take_their_branch_or_the_default(functional, device):
    def network(x, k):
        branches = [lambda: x + 1, lambda: x * 2, lambda: tf.zeros([1, 3])]
        return tf.switch_case(k, branches), tf.case(
            [(k < 0, branches[0]), (k < 2, branches[1])], branches[2]
        )

    compare(
        network, *([X, np.int32(k)] for k in (-1, 0, 1, 2, 7)), functional=functional, device=device
    )


@both_forms
def test_loops_nest_with_conditions_and_may_not_run(functional, device):
    def network(x, n):
        def body(i, x):
            inner = tf.while_loop(lambda y: tf.reduce_sum(tf.abs(y)) > 3, lambda y: [y * 0.7], [x])[
                0
            ]
            return [
                i + 1,
                tf.cond(i % 2 > 0, lambda: inner + tf.cast(i, tf.float32), lambda: x * 2),
            ]

        def loop():
            return tf.while_loop(lambda i, _: i < n, body, [2, x], maximum_iterations=4)

        return tf.cond(n > 0, loop, lambda: [n, x])

    compare(
        network, *([X, np.int32(n)] for n in (0, 1, 3, 5, 99)), functional=functional, device=device
    )


@both_forms
def test_a_loop_variable_may_grow_and_swap(functional, device):
    def network(x):
        return tf.while_loop(
            lambda rows, a, b: tf.shape(rows)[0] < 5,
            lambda rows, a, b: (tf.concat([rows, a[None]], 0), b, a),
            [x[:0], x[0], x[1]],
            [tf.TensorShape([None, 3]), tf.TensorShape([3]), tf.TensorShape([3])],
        )

    compare(network, [X], open_axes=1, functional=functional, device=device)


@both_forms
def test_map_scan_and_fold(functional, device):
    def network(x):
        return (
            tf.map_fn(lambda row: tf.sort(row)[:2], x),
            tf.scan(lambda total, row: total * 0.5 + row, x, tf.zeros(3), reverse=True),
            tf.foldl(lambda total, row: tf.maximum(total, row), x),
        )

    compare(network, [X], [random(1, 3)], open_axes=1, functional=functional, device=device)


@both_forms
def test_tensor_arrays(functional, device):
    def network(x, order):
        def new(size=0):
            return tf.TensorArray(
                tf.float32, size, not size, clear_after_read=False, infer_shape=False
            )

        def keep_positive(i, kept):
            return i + 1, tf.cond(x[i, 0] > 0, lambda: kept.write(kept.size(), x[i]), lambda: kept)

        kept = tf.while_loop(lambda i, _: i < tf.shape(x)[0], keep_positive, [0, new()])[1]
        shuffled, pieces = new(4).scatter(order, x), new(2).split(x, [1, 3])
        return (
            kept.stack(),
            kept.size(),
            shuffled.stack(),
            shuffled.gather(order[:2]),
            pieces.read(1),
            pieces.concat(),
            new().unstack(x).write(4, x[0] * 2).stack(),
        )

    compare(network, [X, np.int32([2, 0, 3, 1])], open_axes=1, functional=functional, device=device)


def training_graph(functional, default=False):
    with graph_mode(functional) as graph:
        x, noise = (
            v1.placeholder(tf.float32, [None, 3], "x"),
            v1.placeholder(tf.float32, [3], "noise"),
        )
        flag = (
            v1.placeholder_with_default(False, [], "is_training")
            if default
            else v1.placeholder(tf.bool, name="is_training")
        )
        tf.identity(tf.cond(flag, lambda: tf.math.digamma(x) + noise, lambda: x * 2), "y")
    return graph.as_graph_def()


@both_forms
@pytest.mark.parametrize("default", [False, True])
def test_a_fixed_predicate_removes_the_other_branch_and_its_inputs(functional, default):
    constants = {} if default else {"is_training": False}
    engine = tensorkiln.build(
        training_graph(functional, default), device="cpu", constants=constants
    )
    np.testing.assert_array_equal(engine.run({"x": X})["y"], X * 2)
    assert "If" not in operators(engine)


@both_forms
def test_an_open_predicate_needs_both_branches(functional):
    with pytest.raises(tensorkiln.KilnError, match="Digamma"):
        tensorkiln.build(training_graph(functional), device="cpu")


def test_a_tensor_inside_a_loop_is_no_output():
    with graph_mode() as graph:
        x = v1.placeholder(tf.float32, [], "x")
        tf.while_loop(lambda x: x < 9, lambda x: tf.exp(x, "step"), [x])
    with pytest.raises(tensorkiln.KilnError, match="inside a loop"):
        tensorkiln.build(graph.as_graph_def(), device="cpu", outputs=["while/step"])


@both_forms
def test_a_map_over_no_rows_does_not_read_the_first(functional, device):
    def network(x):
        return tf.map_fn(lambda row: row - x[0], x)

    compare(network, [X], [X[:0]], open_axes=1, functional=functional, device=device)
