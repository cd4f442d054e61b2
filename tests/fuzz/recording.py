"""A pytest plugin that keeps the small models which the tests build, as seeds for fuzz_model."""

from pathlib import Path

from . import cases
from .cases import Model

LISTS = {
    Model.OUTPUT: "outputs",
    Model.SHAPE: "shapes",
    Model.CONSTANT: "constants",
    Model.CUT: "cuts",
    Model.PREPROCESS: "preprocess",
}


def pytest_addoption(parser):
    parser.addoption("--seeds", required=True, help="the folder for the seeds")


def files_of(source):
    if isinstance(source, (bytes, bytearray, memoryview)):
        return {Model.MODEL: bytes(source[: cases.LARGEST])}
    path = Path(source)
    folder = path if path.is_dir() else path.parent

    def first(*paths):
        small = (p for p in paths if p.is_file() and p.stat().st_size < cases.LARGEST)
        return next((p.read_bytes() for p in small), None)

    model = first(path, Path(f"{path}.meta"), *path.glob("saved_model.pb*"), *path.glob("*.meta"))
    index = first(*folder.glob("*.index"), folder / "variables/variables.index")
    if not model or not index:
        return {Model.MODEL: model}
    return {
        Model.MODEL: model,
        Model.INDEX: cases.without_checksums(index),
        Model.DATA: first(*folder.glob("**/*.data-00000-of-00001")),
        Model.STATE: 'model_checkpoint_path: "model"\n',
    }


def pytest_sessionstart(session):
    from tensorkiln import _build
    from tensorkiln._native import ffi

    open_engine = _build.open_engine

    def record(source, options, *functions):
        engine = open_engine(source, options, *functions)
        fields = files_of(source) | {Model.SEED: 0, Model.MODE: options.struct.precision}
        for number, name in LISTS.items():
            strings = getattr(options.struct, name)
            fields[number] = [ffi.string(strings.at[i]) for i in range(strings.count)]
        if fields[Model.MODEL]:
            cases.save(session.config.getoption("--seeds"), fields)
        return engine

    _build.open_engine = record
