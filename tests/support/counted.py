"""A user's own experiment: a small DISCO Net, whose steps a test can count and interrupt."""

import os
import socket
import time
from pathlib import Path

import torch
from torch import nn

import disco
from disco.training.recipe import Recipe
from disco_pipelines.api import (
    Block,
    Descent,
    Experiment,
    Metric,
    Reporting,
    Row,
    Settings,
    Table,
    selected_line,
)
from disco_pipelines.experiments.toy.data import MixtureSettings, prepare, stand_in

STEP_SECONDS = 0.04


class Counted(Settings):
    data: MixtureSettings
    training: Recipe
    seeds: int


class Sampler(nn.Module):
    def __init__(self, seed):
        super().__init__()
        head = nn.Sequential(nn.Linear(16 + 2, 16), nn.ReLU(), nn.Linear(16, 1))
        self.net, self.seed = disco.DiscoNet(nn.Linear(1, 16), head, noise_size=2), seed

    def forward(self, batch, noise):
        if self.training and (log := os.environ.get("STEP_LOG")):
            rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
            with Path(log).open("a") as file:
                print(self.seed, rank, socket.gethostname(), os.getpid(), file=file)
            time.sleep(STEP_SECONDS)
        given, target = batch["point"].split(1, dim=1)
        return disco.energy_score(self.net(given, noise.uniform(4, 2)), target)


class CountedTrial(Descent):
    def build(self):
        return Sampler(self.seed)


def rows(settings):
    trial = CountedTrial(seed=0, C=0, training=settings.training)
    return [Row("disco", trial.varied({"seed": range(settings.seeds)}), Settings(), Settings())]


def score(model, batch, noise, _):
    return {"prob_loss": model(batch, noise)}


def extras(*_):
    return {}


def tabulate(results):
    sweep = results.sweep
    lines = [selected_line(results, row, row.name) for row in sweep.rows]
    block = Block(sweep.dataset.description, sweep.dataset.kind, lines)
    return [Table("counted", "One coordinate from the other", [Metric("prob_loss", "")], [block])]


REPORTING = Reporting(tabulate)
EXPERIMENT = Experiment(
    Counted,
    prepare=prepare,
    score=score,
    stand_in=stand_in,
    rows=rows,
    extras=extras,
    reporting=f"{__name__}:REPORTING",
)
