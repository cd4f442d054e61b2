"""Files that change or fill up, caches that are shared or damaged, and drivers that will not do."""

import os
import resource
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkiln
from nets import Net
from small_models import convnet, save
from support import BUILD, EMULATE, KILN, assert_close, crc32c, random, reference, run_program

OLD, NEW = convnet(), convnet(head=random(8 * 6 * 6, 5, seed=7))
FEEDS = {"image": random(2, 3, 12, 12)}


def check(engine, model):
    assert_close(engine.run(FEEDS)["logits"], reference(model, FEEDS)["logits"])


@pytest.fixture
def path(tmp_path):
    tensorkiln.build(OLD, device="cpu").save(tmp_path / "net.engine")
    return tmp_path / "net.engine"


def test_an_open_engine_outlives_its_file(path):
    has_run, has_not, orphan = (tensorkiln.load(path, "cpu") for _ in range(3))
    check(has_run, OLD)
    tensorkiln.build(NEW, device="cpu").save(path)
    check(has_run, OLD)
    check(has_not, OLD)
    check(tensorkiln.load(path, "cpu"), NEW)
    path.unlink()
    check(orphan, OLD)
    orphan.save(path)
    check(tensorkiln.load(path, "cpu"), OLD)


def test_a_reader_sees_the_old_engine_or_the_new(path):
    engines = [tensorkiln.build(model, device="cpu", threads=1) for model in (OLD, NEW)]
    results = {engine.run(FEEDS)["logits"].tobytes() for engine in engines}
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(engines[turn % 2].save, path) for turn in range(40)]
        while not all(future.done() for future in saves):
            assert tensorkiln.load(path, "cpu", 1).run(FEEDS)["logits"].tobytes() in results
    assert [future.exception() for future in saves] == [None] * 40
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("size", [0, 100_000], ids=["emptied", "overwritten"])
def test_a_private_copy_may_be_written_over(path, size):
    engine = tensorkiln.load(path, "cpu", private_copy=True)
    path.write_bytes(b"\xff" * size)
    check(engine, OLD)


def test_weights_that_changed_under_an_engine_give_no_result(path):
    engine, whole = tensorkiln.load(path, "cpu"), path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        file.write(whole[:-64] + b"\x7f" * 64)
        with pytest.raises(tensorkiln.EngineFileError, match="weights are damaged"):
            engine.run(FEEDS)
        file.seek(0)
        file.write(whole)
    check(engine, OLD)


def with_files_of_at_most(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


def test_a_build_with_no_room_keeps_the_old_engine(kiln, path):
    model = save(NEW, path.with_name("new.onnx"))
    words = "build", model, "-o", path, "--device", "cpu"
    assert f"cannot write '{path}'" in kiln(*words, status=1, **with_files_of_at_most(5000)).stderr
    assert sorted(os.listdir(path.parent)) == ["net.engine", "new.onnx"]
    check(tensorkiln.load(path, "cpu"), OLD)


def test_results_with_no_room_are_an_error(kiln, path, tmp_path):
    np.save(tmp_path / "x.npy", FEEDS["image"])
    words = "run", path, "--input", tmp_path / "x.npy"
    done = kiln(*words, "--save", tmp_path / "out", status=1, **with_files_of_at_most(130))
    assert "logits.npy" in done.stderr and not os.listdir(tmp_path / "out")
    with open("/dev/full", "w") as full:
        done = subprocess.run([KILN, *words], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "No space left on device" in done.stderr
    with pytest.raises(tensorkiln.FileError, match="No space left on device"):
        tensorkiln.load(path, "cpu").save("/dev/full")


@pytest.mark.parametrize("words", [["build"], ["report", "--no-timing"]], ids=lambda w: w[0])
def test_a_file_is_replaced_behind_its_link_and_keeps_its_permissions(kiln, tmp_path, words):
    model, file, link = save(OLD, tmp_path / "net.onnx"), tmp_path / "file", tmp_path / "link"
    file.touch(0o600)
    link.symlink_to("file")
    with file.open("rb") as old:
        kiln(*words, model, "-o", link)
        assert not old.read()
    assert link.is_symlink() and file.stat().st_size and file.stat().st_mode & 0o777 == 0o600


def test_a_tool_writes_into_a_pipe(kiln, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen(["timeout", "300", "tail", "-n1", pipe], stdout=subprocess.PIPE) as tail:
        kiln("report", save(OLD, tmp_path / "net.onnx"), "--no-timing", "-o", pipe)
        assert b"</html>" in tail.stdout.read() and pipe.is_fifo()


class EmulatedGpu:
    """Builds and runs one small model with the stand-ins for the driver and NVRTC."""

    def __init__(self, folder):
        net = Net(x=[4, 16])
        model, feeds = net.model(net.linear("x", 16, 16)), net.feeds()
        self.folder, self.model = folder, save(model, folder / "model.onnx")
        self.cache, (self.expected,) = folder / "cache", reference(model, feeds).values()
        np.save(folder / "x.npy", feeds["x"])

    def kiln(self, *words, status=0, **settings):
        variables = [f"{name}={value}" for name, value in settings.items()]
        return run_program(EMULATE, "env", *variables, KILN, *words, status=status, BUILD=BUILD)

    def build(self, name, **settings):
        """Gives the engine's bytes."""
        settings.setdefault("KILN_CACHE_DIR", self.cache)
        self.kiln("build", self.model, "-o", self.folder / name, "--device", "cuda", **settings)
        return (self.folder / name).read_bytes()

    def run(self, name, *flags, status=0, **settings):
        """Checks the result if there is one, and gives stderr."""
        results = self.folder / "results"
        words = "run", self.folder / name, "--input", self.folder / "x.npy", "--save", results
        done = self.kiln(*words, *flags, status=status, **settings)
        if not status:
            (result,) = results.iterdir()
            assert_close(np.load(result), self.expected)
            result.unlink()
        return done.stderr

    def entries(self):
        return [entry for entry in self.cache.iterdir() if entry.suffix != ".lock"]


@pytest.fixture
def card(tmp_path):
    return EmulatedGpu(tmp_path)


def test_builds_share_a_cache(card):
    alone = card.build("alone", KILN_CACHE_DIR="")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(card.build, "abcd")) == {alone}
    card.run("a", "--device", "cuda")
    assert {entry.suffix for entry in card.entries()} == {".kernel", ".timings"}
    files = {entry: entry.stat().st_ino for entry in card.entries()}
    assert card.build("again") == alone
    assert files == {entry: entry.stat().st_ino for entry in card.entries()}


DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[:-3],
    "zeroed": lambda data: bytes(len(data)),
    "one bit": lambda data: data[:-9] + bytes([data[-9] ^ 4]) + data[-8:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_mended(card, damage):
    engine = card.build("first")
    whole = {entry: entry.read_bytes() for entry in card.entries()}
    for entry, data in whole.items():
        entry.write_bytes(DAMAGE[damage](data))
    assert card.build("second") == engine
    assert {entry: entry.read_bytes() for entry in card.entries()} == whole


def test_a_cache_that_cannot_be_written_is_done_without(card):
    engine = card.build("first")
    for entry in list(card.cache.iterdir()):
        entry.unlink()
        entry.mkdir()
    assert card.build("second") == engine
    assert card.build("third", KILN_CACHE_DIR=card.model / "cache") == engine


def test_a_cache_entry_that_is_a_pipe_stops_nothing(card):
    engine = card.build("first")
    for entry in card.entries():
        entry.unlink()
        os.mkfifo(entry)
    assert card.build("second") == engine


def test_a_cache_entry_that_is_a_link_is_not_written_through(card):
    engine, other = card.build("first"), card.folder / "other"
    other.write_text("not the cache's")
    for entry in card.entries():
        entry.unlink()
        entry.symlink_to(other)
    assert card.build("second") == engine and other.read_text() == "not the cache's"


def replaced_driver(folder, source):
    """Settings under which libcuda.so.1 is compiled from `source`, or is no library at all."""
    library = folder / "libcuda.so.1"
    library.write_text(source or "not a library")
    if source:
        library.rename(folder / "driver.c")
        run_program("cc", "-shared", "-fPIC", folder / "driver.c", "-o", library)
    return {"LD_LIBRARY_PATH": folder}


DRIVERS = {
    "no NVIDIA driver was found": lambda folder: replaced_driver(folder, None),
    "install one for CUDA 10.2 or later": lambda folder: replaced_driver(folder, "int cuInit;"),
    "sees no GPU": lambda _: {"STAND_IN_ARCHITECTURE": 0},
    "Kiln needs sm_50 or later": lambda _: {"STAND_IN_ARCHITECTURE": 35},
    "newer than the driver": lambda _: {"STAND_IN_DRIVER_VERSION": 11040},
}


@pytest.mark.parametrize("message", DRIVERS)
def test_cuda_names_a_useless_driver_and_auto_takes_the_cpu(card, message):
    card.build("gpu.engine")
    settings = DRIVERS[message](card.folder)
    for source in ("gpu.engine", "model.onnx"):
        assert message in card.run(source, "--device", "cuda", status=1, **settings)
    notices = card.run("gpu.engine", **settings)
    assert "using the CPU, because" in notices and message in notices
    assert "cpu" in card.run("model.onnx", **settings).lower()


def with_section_changed(engine, tag, old, new):
    """Follows docs/engine-format.md to make the checksums good."""
    data, entry = bytearray(engine), engine.index(tag)
    (section_count,) = struct.unpack_from("<I", data, 12)
    offset, size = struct.unpack_from("<QQ", data, entry + 16)
    section = data[offset : offset + size] = data[offset : offset + size].replace(old, new, 1)
    data[entry + 8 : entry + 12] = crc32c(section)
    data[24:28] = bytes(4)
    data[24:28] = crc32c(data[: 32 + 32 * section_count])
    return data


def test_code_of_another_version_is_compiled_again_or_left_for_the_cpu(card):
    version = tensorkiln.__version__.encode()
    card.build("gpu.engine")
    path = card.folder / "gpu.engine"
    path.write_bytes(with_section_changed(path.read_bytes(), b"CACH", version, b"9" * len(version)))
    assert "untuned kernels are compiled" in card.run("gpu.engine")
    without = {"KILN_NVRTC": card.folder / "no.so"}
    assert "another version" in card.run("gpu.engine", "--device", "cuda", status=1, **without)
    assert "using the CPU, because" in card.run("gpu.engine", **without)


def test_a_full_gpu_is_named(card):
    card.build("gpu.engine")
    assert "the GPU is out of memory" in card.run("gpu.engine", status=1, STAND_IN_MEMORY=0)
