"""Any allocation may fail: tests/faults/allocations.c, on each kind of model and build."""

import re

import pytest

import release_models
from small_models import convnet, save
from support import BUILD, EMULATE, run_program


def fail_each_allocation(model, *flags, prefix=()):
    program = BUILD / "bin" / "faults_allocations"
    done = run_program(*prefix, program, "--callers=2", *flags, model, BUILD=BUILD)
    assert int(re.match(r"\d+", done.stdout)[0]) > 300


@pytest.mark.parametrize(
    ("make", "flags"),
    [
        (release_models.control_flow, "--refittable"),
        (release_models.residual, "--precision=int8 --tolerance=0.001"),
    ],
)
def test_onnx(make, flags, tmp_path):
    fail_each_allocation(save(make()[0], tmp_path / "model"), *flags.split())


def test_rebatching(tmp_path):
    fail_each_allocation(save(convnet(1), tmp_path / "model"), "--shape=image=1..2..4x3x12x12")


def test_a_saved_model(tmp_path):
    from tf_support import tf

    module = tf.Module()
    module.w = tf.Variable([[1.0, 2.0], [-1.0, 0.5]])
    turn = tf.function(
        lambda x: tf.scan(lambda state, row: tf.tanh(state @ module.w + row), x),
        input_signature=[tf.TensorSpec([None, 1, 2])],
    )
    tf.saved_model.save(module, tmp_path, turn)
    fail_each_allocation(tmp_path, "--shape=x=3x1x2")


def test_an_emulated_gpu(tmp_path):
    model = save(release_models.one_kernel()[0], tmp_path / "model")
    fail_each_allocation(model, "--device=cuda", prefix=[EMULATE])
