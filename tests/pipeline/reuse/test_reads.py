"""What counts as read by a model, however it gets at it."""

import importlib
import os
import sqlite3
from contextlib import chdir, closing
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.numpy import save_file

from disco_pipelines.definition.tasks import load_tasks
from disco_pipelines.definition.trial import training_code
from disco_pipelines.reuse import reads
from support.reading import IMPORTS, TEXT, as_module, as_text, install, model_with, put, restart
from support.ring import CODE


def read_by_building():
    trial = importlib.import_module("ring").Trial.model_construct()
    trial.build()
    return reads.files_read(training_code(trial))


def as_hdf5(value):
    with h5py.File("slope.h5", "w") as file:
        file["value"] = value


def as_parquet(value):
    Path("slopes").mkdir(exist_ok=True)
    pd.DataFrame({"v": [value]}).to_parquet("slopes/0.parquet")


def as_database(value):
    with closing(sqlite3.connect("s.db")) as database:
        database.executescript(f"drop table if exists t; create table t as select {value} as v")


def as_inspection(value):
    as_text(value)
    put("inspection.py", "def slope():\n    return Path('slope.txt').read_text()\n" + IMPORTS)


def in_two_libraries(value):
    install("outer", 1, "from inner import VALUE", requires="inner>=0")
    install("inner", value)


def as_presence(value):
    put("flags/other", "")
    if value > 0.5:
        put("flags/steep", "")


WAYS = {
    "a file": (as_text, TEXT, ""),
    "a file, on import": (as_text, "SLOPE", f"SLOPE = {TEXT}"),
    "a file, into a global": (
        as_text,
        "CONFIG['slope']",
        "CONFIG = {}\ndef configure(name):\n    CONFIG['slope'] = Path(name).read_text()\n"
        "DONE = configure('slope.txt')",
    ),
    "a file, in a thread": (
        as_text,
        "ThreadPoolExecutor().submit(np.loadtxt, 'slope.txt').result()",
        "",
    ),
    "HDF5": (as_hdf5, "h5py.File('slope.h5', driver='core')['value'][()]", ""),
    "safetensors": (
        lambda value: save_file({"value": np.array([value])}, "slope.safetensors"),
        "safetensors.numpy.load_file('slope.safetensors')['value'][0]",
        "",
    ),
    "whether a file exists": (as_presence, "Path('flags/steep').exists()", ""),
    "a folder's listing": (as_presence, "len(os.listdir('flags'))", ""),
    "a folder without __init__": (as_module, "parts.deep.slope.VALUE", "import parts.deep.slope"),
    "a string": (as_module, "importlib.import_module('parts.deep.slope').VALUE", ""),
    "a string, once loaded": (
        as_module,
        "importlib.import_module('parts.deep.slope').VALUE",
        "from parts.deep import slope",
    ),
    "sys.modules": (
        as_module,
        "sys.modules['parts.deep.slope'].VALUE",
        "from parts.deep import slope",
    ),
    "a path": (as_module, "runpy.run_path('parts/deep/slope.py')['VALUE']", ""),
    "a library's library": (in_two_libraries, "outer.VALUE", "import outer"),
    "a library, by a string": (in_two_libraries, "importlib.import_module('outer').VALUE", ""),
    "a picture": (
        lambda value: Image.new("L", (1, 1), int(255 * value)).save("slope.png"),
        "matplotlib.image.imread('slope.png')[0, 0]",
        "import matplotlib.image",
    ),
    "a folder of Parquet": (
        as_parquet,
        "pq.read_table('slopes')['v'][0].as_py()",
        "import pyarrow.parquet as pq",
    ),
    "SQLite": (
        as_database,
        "sqlite3.connect('file:s.db?mode=ro', uri=True).execute('select v from t').fetchone()[0]",
        "import sqlite3",
    ),
    "a module named like one of Python's": (
        as_inspection,
        "inspection.slope()",
        "import inspection",
    ),
    "a variable": (lambda value: os.environ.update(SLOPE=str(value)), "os.getenv('SLOPE')", ""),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_change_is_seen_however_it_is_read(reading_lab, monkeypatch, way):
    write, slope, top = WAYS[way]
    monkeypatch.setenv("SLOPE", "")

    def built():
        restart(reading_lab.folder)
        trial = importlib.import_module("ring").Trial.model_construct()
        code = training_code(trial)
        trial.build()
        return code.sha256, reads.states_of(code)

    write(0.1)
    model_with(slope, top)
    code, states = built()
    assert reads.changes(states) == {}
    write(0.9)
    restart(reading_lab.folder)
    assert reads.changes(states) or built()[0] != code


def test_where_a_job_runs_does_not_count(reading_lab):
    model_with(
        "len(os.getenv('LOCAL_RANK', '') + os.path.expandvars('$LANG') + os.getenv('A', ''))"
    )
    assert list(read_by_building()) == ["variable A"]


def test_what_the_code_sets_up_for_itself_does_not_count(reading_lab, monkeypatch):
    monkeypatch.setenv("THREADS", "")
    monkeypatch.delenv("THREADS")
    put("huggingface/token", "secret")
    slope = "len([os.makedirs('logs', exist_ok=True), open('huggingface/token').close()])"
    model_with(slope, "os.environ.setdefault('THREADS', '1')")
    for _ in ("the run's process", "a worker, which has inherited the variable"):
        restart(reading_lab.folder)
        assert read_by_building() == {"variable THREADS": None}


def test_a_file_that_appears_after_the_code_has_looked_for_it_is_a_change(reading_lab):
    model_with("Path('steep').exists()")
    assert read_by_building() == {"exists steep": None}
    put("steep", "")
    assert list(reads.changes(read_by_building())) == ["exists steep"]


@pytest.mark.parametrize("folder", ["Path('..')", "Path(__file__).parents[1]"])
def test_a_copy_of_a_repository_looks_at_its_own_file(reading_lab, monkeypatch, folder):
    as_text(0.1)
    put("copy/slope.txt", "0.9")
    Path("lab").mkdir()
    Path("copy/lab").mkdir()
    monkeypatch.syspath_prepend(reading_lab.folder / "lab")
    with chdir("lab"):
        model_with(f"({folder} / 'slope.txt').read_text()")
        restart(reading_lab.folder)
        assert reads.changes(states := read_by_building()) == {}
    with chdir("copy/lab"):
        assert list(reads.changes(states)) == ["file ../slope.txt"]


def test_an_experiment_that_is_installed_is_watched_too(reading_lab, monkeypatch):
    monkeypatch.setenv("DISCO_EXPERIMENT_CODE", "")
    as_text(0.1)
    model_with(TEXT)
    Path("ring.py").rename("site-packages/ring.py")
    restart(reading_lab.folder)
    load_tasks()
    assert list(read_by_building()) == ["file slope.txt"]


def test_a_field_may_hold_a_subclass_that_only_the_rows_name(reading_lab):
    code = CODE + (
        "class Activation(api.Settings): ...\n"
        "class Leaky(Activation):\n    slope = lambda self: {}\n"
        "class Other(Trial):\n    activation: Activation\n"
    )
    hashes = []
    for slope in (0.1, 0.9):
        put("ring.py", code.replace("{}\n", f"{slope}\n"))
        restart(reading_lab.folder)
        ring = importlib.import_module("ring")
        hashes.append(training_code(ring.Other.model_construct(activation=ring.Leaky())).sha256)
    assert hashes[0] != hashes[1]
