"""The baseline, and the selected trials as estimators."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path

import torch

from disco.generative.regressor import DiscoRegressor
from disco.tables.scores import score_baseline
from disco.training.split_files import read_split
from disco_pipelines.api import Dataset, Examples
from disco_pipelines.experiments.tabular.data import COLUMNS, Header
from disco_pipelines.experiments.tabular.grid import TabularSettings
from disco_pipelines.experiments.tabular.model import TabularModel

BASELINE = "baseline"


def extras(settings: TabularSettings, data: Path, __: object) -> dict[str, Examples]:
    (_, train), (ids, test) = (read_split(data / f"{name}.h5") for name in ("train", "test"))
    known, truth = (torch.from_numpy(split["target"]) for split in (train, test))
    values = score_baseline(known, truth, settings.samples.test)
    columns = {name: each.numpy() for name, each in values.items()}
    return {BASELINE: Examples(ids, columns, Dataset.read(data / "dataset.json").kind)}


def export(
    _: TabularSettings, data: Path, models: Mapping[str, TabularModel]
) -> dict[str, DiscoRegressor]:
    header, dataset = Header.read(data / COLUMNS), Dataset.read(data / "dataset.json")
    return {
        row: DiscoRegressor(**asdict(model.how)).adopt(
            deepcopy(model.network), header.columns, header.targets, trained_on=str(dataset)
        )
        for row, model in models.items()
    }
