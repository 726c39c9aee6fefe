"""A row of a table, and the trials that compete for it."""

from collections.abc import Sequence
from dataclasses import dataclass

from disco_pipelines.definition.space import Adaptive
from disco_pipelines.definition.trial import TrialSettings
from disco_pipelines.records.settings import Settings, flatten
from disco_pipelines.records.trials import RowPlan, SweepRow


@dataclass(frozen=True)
class Row:
    """A row of a table. It shows whichever of its candidates does best on validation.

    Rows may share trials, which are then trained only once.

    Attributes:
        name: Its name in the CSV, and that of its saved model.
        candidates: The trials to choose among, such as one for each weight decay and seed.
        validation: The `scoring` that `Experiment.score` is given on the validation split.
        test: The same for the test split.
        criterion: The metric whose lowest mean on validation selects the trial.
        starts_from: Earlier rows. Its trials start from the weights of their best selected trial.
        adaptive: A search with Optuna, which varies the row's single candidate.
        warning: Text to print before the search.
        refit: Whether the row competes for being trained again, on training and validation data.
        model: What its trials are called, if other rows share them.
        kind: A word of your choice, by which tables find related rows: `results.sweep.of_kind`.
    """

    name: str
    candidates: Sequence[TrialSettings]
    validation: Settings
    test: Settings
    criterion: str = "prob_loss"
    starts_from: Sequence[str] = ()
    adaptive: Adaptive | None = None
    warning: str = ""
    refit: bool = False
    model: str | None = None
    kind: str = ""

    @property
    def size(self) -> int:
        """The most trials that it can have."""
        if self.adaptive:
            return self.adaptive.configurations * len(self.adaptive.seed)
        return len(self.candidates)


def record_row(row: Row) -> SweepRow:
    """The row's entry in a sweep, with its plan but no trials yet."""
    flat = [flatten(settings.model_dump(mode="json")) for settings in row.candidates]
    varied = [key for key in flat[0] if key != "seed" and any(o[key] != flat[0][key] for o in flat)]
    plan = RowPlan(
        settings=row.candidates[0].model_dump(mode="json"),
        candidates=[{key: each[key] for key in (*varied, "seed")} for each in flat],
        starts_from=list(row.starts_from),
        refit=row.refit,
    )
    if row.adaptive:
        plan.configurations, plan.seeds = row.adaptive.configurations, row.adaptive.seed
        plan.space = row.adaptive.model_dump(mode="json")["space"]
    return SweepRow(
        name=row.name,
        kind=row.kind,
        plan=plan,
        scoring=row.validation.model_dump(mode="json"),
        criterion=row.criterion,
        varied=list(row.adaptive.dimensions) if row.adaptive else varied,
    )
