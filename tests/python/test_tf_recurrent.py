"""Loops over recurrent cells become RNN operators, and loops that only resemble them stay."""

import numpy as np
import pytest

from support import operators, random
from tf_support import compare, raw, tf, v1

WIDTH = 5
RUNS = [[random(7, 3, 4), np.int32([4, 0, 6])], [random(2, 1, 4, seed=1), np.int32([2])]]


def weights(*shape, seed):
    return random(*shape, seed=seed) * 0.5


def dense(parts, count, seed):
    """TensorFlow 1's cells multiply their input and state as one matrix."""
    both = tf.concat(parts, 1)
    return both @ weights(both.shape[1], count * WIDTH, seed=seed) + random(
        count * WIDTH, seed=seed
    )


def lstm(x, h, c, peephole=0.0):
    i, g, f, o = tf.split(dense([x, h], 4, 1), 4, 1)
    if peephole:
        f += peephole * c
    c = tf.sigmoid(f + 1.0) * c + tf.sigmoid(i) * tf.tanh(g)
    return tf.tanh(c) * tf.sigmoid(o), c


def gru(x, h, c, reset=lambda r, h: r * h):
    r, z = tf.split(tf.sigmoid(dense([x, h], 2, 2)), 2, 1)
    return z * h + (1 - z) * tf.tanh(dense([x, reset(r, h)], 1, 3)), c


def gru_resetting_after(x, h, c):
    xz, xr, xn = tf.split(dense([x], 3, 4), 3, 1)
    hz, hr, hn = tf.split(dense([h], 3, 5), 3, 1)
    z = tf.sigmoid(xz + hz)
    return (1 - z) * tf.tanh(xn + tf.sigmoid(xr + hr) * hn) + h * z, c


def plain(x, h, c):
    return tf.tanh(
        dense([x], 1, 6) + tf.matmul(h, weights(WIDTH, WIDTH, seed=7), transpose_b=True)
    ), c


def stepped(cells, masks):
    """As dynamic_rnn is with a sequence_length if `masks`, and otherwise as Keras is."""

    def network(x, lengths):
        steps = tf.shape(x)[0]
        rows = tf.TensorArray(tf.float32, steps).unstack(x)

        def body(t, results, states):
            y, after = tf.ensure_shape(rows.read(t), [None, 4]), []
            for cell, before in zip(cells, states):
                y, c = cell(y, *before)
                after.append([y, c])
            if masks:
                done = t >= lengths
                y = v1.where(done, tf.zeros_like(y), y)
                after = tf.nest.map_structure(lambda a, b: v1.where(done, a, b), states, after)
            return [t + 1, results.write(t, y), after]

        start = tf.zeros([tf.shape(x)[1], WIDTH])
        first = [
            0,
            tf.TensorArray(tf.float32, steps, element_shape=[None, WIDTH]),
            [[start + 0.1, start - 0.3] for _ in cells],
        ]
        end = tf.reduce_max(lengths) if masks else steps
        _, results, states = tf.while_loop(lambda t, *_: t < end, body, first)
        used = [state if cell is lstm else state[0] for cell, state in zip(cells, states)]
        return results.stack() if not masks else results.gather(tf.range(end)), used, lengths

    return network


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("cells", [[lstm], [gru_resetting_after], [plain], [lstm, gru]])
def test_cells_become_rnn_operators(cells, masks, device):
    network = stepped(cells, masks)
    found = operators(compare(network, *RUNS, open_axes=2, functional=not masks, device=device))
    assert (found["RNN"], found["Loop"]) == (len(cells), 0)


@pytest.mark.parametrize(
    "cell",
    [
        lambda x, h, c: lstm(x, h, c, peephole=0.5),
        lambda x, h, c: gru(x, h, c, reset=lambda r, h: r + h),
        lambda x, h, c: (lstm(x, h, c)[0], c * 0.5),
    ],
)
def test_other_cells_keep_their_loop(cell, device):
    found = operators(compare(stepped([cell], False), *RUNS, open_axes=2, device=device))
    assert (found["RNN"], found["Loop"]) == (0, 1)


def test_a_block_lstm_becomes_an_rnn_and_pads_with_zeroes(device):
    def network(x, lengths):
        start, idle = tf.zeros([tf.shape(x)[1], WIDTH]), tf.zeros(WIDTH)
        return raw.BlockLSTMV2(
            seq_len_max=tf.cast(lengths[0], tf.int64),
            x=x,
            cs_prev=start,
            h_prev=start,
            w=weights(4 + WIDTH, 4 * WIDTH, seed=0),
            wci=idle,
            wcf=idle,
            wco=idle,
            b=random(4 * WIDTH),
        ).h

    assert operators(compare(network, *RUNS, open_axes=2, device=device))["RNN"] == 1
