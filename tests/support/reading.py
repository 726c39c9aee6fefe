"""Variants of the guide's experiment that read files, modules and libraries."""

import importlib
import sys
from pathlib import Path

from disco_pipelines.reuse import imports, watch
from support.ring import CODE

IMPORTS = """
import functools, importlib, json, os, pickle, runpy, subprocess, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import h5py, safetensors.numpy
"""


TEXT = 'Path("slope.txt").read_text()'


def restart(folder):
    """As a new process would, forgets the project's modules and its libraries' versions."""
    for name, module in list(sys.modules.items()):
        if str(folder) in str(getattr(module, "__dict__", {}).get("__spec__")):
            del sys.modules[name]
    importlib.invalidate_caches()
    watch.own_variables.clear()
    for remembered in (imports.library_version, imports._requirements):
        remembered.cache_clear()


def put(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def install(name, value, code="VALUE = {}", requires=""):
    put(f"site-packages/{name}/__init__.py", code.format(value))
    about = f"Name: {name}\nVersion: {value}\n" + (requires and f"Requires-Dist: {requires}\n")
    put(f"site-packages/{name}-0.dist-info/METADATA", about)


def model_with(slope, top=""):
    code = CODE.replace("nn.ReLU()", f"nn.LeakyReLU(float({slope}))")
    put("ring.py", IMPORTS + code.replace("def prepare", f"{top}\n\ndef prepare"))


def as_text(value):
    put("slope.txt", str(value))


def as_module(value):
    put("parts/deep/slope.py", f"VALUE = {value}")
