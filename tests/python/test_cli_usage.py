"""Help, mistakes on the command line, and exit statuses."""

import os
import pty
import re
import subprocess

import pytest

import tensorkiln
from small_models import DIGITS, convnet, save
from support import KILN, ROOT

COMMANDS = ["build", "run", "bench", "inspect", "diff"]


def test_overview_and_version(kiln):
    overview = kiln("--help").stdout
    assert all(f"\n  {name} " in overview for name in [*COMMANDS, "verify", "report", "predict"])
    assert kiln(status=2).stderr == overview
    assert kiln("--version").stdout == f"kiln {tensorkiln.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_terminal_and_every_flag_is_documented(kiln, command):
    text = kiln(command, "--help").stdout
    assert text == kiln("help", command).stdout == kiln(command, "--nonsense", "-h").stdout
    assert max(map(len, text.splitlines())) <= 100
    manual = (ROOT / "docs" / "cli.md").read_text()
    assert [flag for flag in re.findall(r"--[a-z-]+", text) if flag not in manual] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--precison", "fp16"], "unknown flag --precison; did you mean --precision?"),
        (["-precision=fp16"], "did you mean --precision?"),
        (["--fp16"], "did you mean --precision fp16?"),
        (["--shapes", "pixels=1x1x8x8"], "did you mean --shape?"),
        (["--zzz", "3"], "unknown flag --zzz"),
        (["--save", "out"], "this command does not take --save"),
        (["--device", "gpu"], "cuda[:N] for a GPU"),
        (["--device"], "--device needs a value"),
        (["--threads", "0"], "--threads: '0' is not a whole number"),
        (["--threads", "-2"], "--threads: '-2' is not a whole number"),
        (["--threads=1", "--threads=2"], "--threads is given more than once"),
        (["--workspace", "16X"], "'16X' is not a size"),
        (["--unoptimized=no"], "--unoptimized takes no value"),
        (["--shape", "pixels=1,1,8,8"], "sizes joined by 'x'"),
        (["--shape", "pixel=1x1x8x8"], "pixels"),
        (["extra.onnx"], "unexpected argument 'extra.onnx'"),
    ],
)
def test_one_mistake_gives_one_error(kiln, tmp_path, words, message):
    done = kiln("build", DIGITS, "-o", tmp_path / "x", *words, status=2)
    assert message in done.stderr
    assert done.stderr.count("error:") == 1
    assert not done.stdout
    assert not list(tmp_path.iterdir())


def test_all_mistakes_are_reported_together(kiln):
    words = ["--precison", "fp16", "--device", "tpu", "--shape", "x", "--const", "y"]
    errors = kiln("build", "missing.onnx", *words, status=2).stderr
    for part in ("--precison", "'tpu'", "--shape 'x'", "--const 'y'", "-o ENGINE", "missing.onnx"):
        assert part in errors


def test_a_missing_file_is_a_failure_and_not_wrong_usage(kiln, tmp_path):
    engine = tmp_path / "x"
    assert "No such file" in kiln("build", "missing.onnx", "-o", engine, status=1).stderr
    assert "cannot write" in kiln("build", DIGITS, "-o", tmp_path / "no" / "x", status=1).stderr


def test_the_model_is_never_overwritten(kiln, tmp_path):
    model = save(convnet(), tmp_path / "model.onnx")
    before = model.read_bytes()
    (tmp_path / "link").symlink_to(model)
    for path in (model, tmp_path / "link"):
        assert "the model itself" in kiln("build", model, "-o", path, status=2).stderr
    assert "is a folder" in kiln("build", model, "-o", tmp_path, status=2).stderr
    assert model.read_bytes() == before


def test_flags_that_cannot_apply_are_refused(kiln, tmp_path):
    engine = tmp_path / "digits.engine"
    kiln("build", DIGITS, "-o", engine, "--workspace", "1.5MiB")
    assert "workspace 1.5 MiB" in kiln("inspect", engine).stdout
    errors = kiln("bench", engine, "--workspace", "1M", "--cut", "x", status=2).stderr
    assert errors.count("applies to a model") == 2
    assert "another precision" in kiln("bench", engine, "--precision", "fp16", status=2).stderr
    assert "an engine file" in kiln("bench", DIGITS, "--skip-weight-check", status=2).stderr
    assert "engine already" in kiln("build", engine, "-o", tmp_path / "x", status=2).stderr


def test_other_commands_are_programs_on_the_path(kiln, tmp_path):
    program = tmp_path / "kiln-greet"
    program.write_text('#!/bin/sh\necho "$1|$2|$KILN_COMMAND"\nexit 7\n')
    program.chmod(0o755)
    done = kiln("greet", "a b", "--c", status=7, env=os.environ | {"PATH": str(tmp_path)})
    assert done.stdout == f"a b|--c|{KILN.resolve()}\n"
    assert "did you mean 'build'?" in kiln("biuld", status=2).stderr


def test_progress_shows_only_on_a_terminal(kiln, tmp_path):
    words = ["build", DIGITS, "-o", tmp_path / "x", "--device", "cpu"]
    assert kiln(*words).stderr == ""
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([KILN, *words], stdout=terminal, stderr=terminal, env=environment, check=True)
    os.write(terminal, b"\0")
    shown = ""
    while not shown.endswith("\0"):
        shown += os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "s] reading the model" in shown
    assert "\r\x1b[KBuilt " in shown


def test_a_full_disk_on_stdout_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([KILN, "inspect", DIGITS], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, b"cannot write" in done.stderr) == (1, True)
