"""The baseline, and the selected trials that are calibrated, as estimators."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path

from disco.generative.table_models import model_for
from disco.generative.tabular.estimator import TableModel
from disco.tables.scores import ignoring_inputs, score_chunks
from disco.training.batches import as_batch
from disco.training.split_files import read_split
from disco_pipelines.api import Dataset, Examples, keeps_spread
from disco_pipelines.experiments.tabular.data import COLUMNS, Header
from disco_pipelines.experiments.tabular.grid import TabularSettings
from disco_pipelines.experiments.tabular.model import TabularModel

BASELINE = "baseline"


def extras(settings: TabularSettings, data: Path, __: object) -> dict[str, Examples]:
    (_, train), (ids, test) = (read_split(data / f"{name}.h5") for name in ("train", "test"))
    known, new = as_batch(train), as_batch(test)
    classes = test["classes"][0].tolist() if "classes" in test else ()
    values = score_chunks(ignoring_inputs(known, new, settings.samples.test), new, classes)
    columns = {name: each.numpy() for name, each in values.items()}
    return {BASELINE: Examples(ids, columns, Dataset.read(data / "dataset.json").kind)}


def export(
    settings: TabularSettings, data: Path, models: Mapping[str, TabularModel]
) -> dict[str, TableModel]:
    header, dataset = Header.read(data / COLUMNS), Dataset.read(data / "dataset.json")
    in_time = "time" in read_split(data / "validation.h5")[1]
    return {
        row: model_for(header.targets, header.classes, **asdict(model.how)).adopt(
            deepcopy(model.network),
            header.columns,
            header.targets,
            header.classes,
            in_time=in_time,
            trained_on=str(dataset),
        )
        for row, model in models.items()
        if keeps_spread(model.how.gamma, model.how.beta)
    }
