"""An MLflow model's pinned requirements are enough to import the code that serves it."""

import subprocess
import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from disco_pipelines.tracking.models import NEEDS


def installed_with(names):
    found, waiting = set(), list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            for need in map(Requirement, metadata.requires(name) or ()):
                if not need.marker or need.marker.evaluate({"extra": ""}):
                    waiting.append(need.name)
    return found


def test_every_kind_of_model_imports_with_those_requirements_alone():
    installed = installed_with(NEEDS) | {"disco-nets"}
    absent = [
        module
        for module, packages in metadata.packages_distributions().items()
        if not installed & set(map(canonicalize_name, packages))
    ]
    code = f"""
import sys
sys.modules.update(dict.fromkeys(set({absent}) - sys.stdlib_module_names))
import disco.serving, disco.hands.trained, disco.keypoints.trained, disco.tabular.estimators
"""
    subprocess.check_call([sys.executable, "-c", code])
