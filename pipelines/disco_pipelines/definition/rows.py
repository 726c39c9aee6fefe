"""A row of a table, and the trials that compete for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from disco.errors import InputError
from disco_pipelines.definition.baseline import Baseline
from disco_pipelines.definition.scoring import TEST, VALIDATION
from disco_pipelines.definition.space import Adaptive, Axes, Search, Searchable, check_key
from disco_pipelines.definition.trial import TrialSettings
from disco_pipelines.records.settings import Settings, flatten
from disco_pipelines.records.trials import RowPlan, SweepRow

_LENGTHS = {"half": 0.5, "double": 2.0, None: None}


@dataclass(frozen=True)
class Row:
    """A row of a table. It shows the mean over the seeds of its best setting on validation.

    Make one with `Row.of`. Rows may share trials, which are then trained only once.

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
        screening: The share of their training for which settings are tried; see `Search`.
        control: How many times as long its choice is trained once more, to test convergence.
            With 1 it is not tested, which suits a row that no claim compares.
        best_seed: Whether it shows its best seed on validation alone, as a paper may ask.
    """

    name: str
    candidates: Sequence[TrialSettings]
    validation: Settings = VALIDATION
    test: Settings = TEST
    criterion: str = "prob_loss"
    starts_from: Sequence[str] = ()
    adaptive: Adaptive | None = None
    warning: str = ""
    refit: bool = False
    model: str | None = None
    kind: str = ""
    screening: float | None = None
    control: float | None = None
    best_seed: bool = False

    @classmethod
    def of(
        cls,
        name: str,
        trial: TrialSettings,
        search: Axes,
        validation: Settings = VALIDATION,
        test: Settings = TEST,
        **options: Any,
    ) -> "Row":
        """Returns the row that looks for the best settings of `trial`, as `search` describes.

        Args:
            name: The row's name.
            trial: Has the settings that are not searched. Nothing tunes a `Baseline`.
            search: The values to try. A `Search` may add ranges, screening and convergence.
            validation: What `score` is told on validation. By default that is just the split.
            test: The same for the test.
            **options: Its other attributes.
        """
        if isinstance(trial, Baseline):
            seeds = None if trial.deterministic else search.tried.get("seed")
            search, options["refit"] = Axes(seed=seeds or trial.seed), False
        try:
            search.check(trial)
            row = cls(name, trial.varied(search.tried), validation, test, **options)
        except ValueError as error:
            raise InputError(f"{error} (in the row {name})") from None
        return _under(row, search) if isinstance(search, Search) else row

    @property
    def size(self) -> int:
        """The most trials that it can have."""
        if self.adaptive:
            return self.adaptive.configurations * len(self.adaptive.seed)
        return len(self.candidates)

    @property
    def seeds(self) -> list[int]:
        own = self.adaptive.seed if self.adaptive else (each.seed for each in self.candidates)
        return list(dict.fromkeys(own))

    def axes(self) -> dict[str, list[Any]]:
        """The values of each dotted key, other than the seed, in which its candidates differ."""
        flat = [flatten(settings.model_dump(mode="json")) for settings in self.candidates]
        values = {key: {repr(each[key]): each[key] for each in flat} for key in flat[0]}
        return {k: list(v.values()) for k, v in values.items() if len(v) > 1 and k != "seed"}

    def varied(self) -> list[str]:
        return list(self.adaptive.dimensions if self.adaptive else self.axes())

    def screened(self) -> "Row | None":
        """The brief trials that choose its setting, if it has a choice and can be shortened."""
        shorter = self.candidates[0].scaled(self.screening) if self.screening else {}
        if not shorter or not self.varied() or shorter.keys() & set(self.varied()):
            return None
        seed = self.seeds[0]
        first = [each for each in self.candidates if self.adaptive or each.seed == seed]
        adaptive = self.adaptive and self.adaptive.changed({"seed": [seed]})
        return self._part("screening", [each.changed(shorter) for each in first], adaptive)

    def in_full(self, chosen: Mapping[str, Any]) -> "Row":
        """Itself after screening: a brief trial's setting, at full length and with all seeds."""
        flat = flatten(chosen)
        template = self.candidates[0].changed({key: flat[key] for key in self.varied()})
        candidates = template.varied({"seed": self.seeds})
        return replace(self, candidates=candidates, adaptive=None, screening=None)

    def control_of(self, chosen: TrialSettings) -> "Row | None":
        changes = chosen.scaled(self.control) if self.control else {}
        return self._part("control", [chosen.changed(changes)], None) if changes else None

    def parts(self) -> list["Row"]:
        """All that it trains, in turn, were its first candidate to win."""
        first, brief = self.candidates[0], self.screened()
        main = self.in_full(first.model_dump(mode="json")) if brief else self
        return [each for each in (brief, main, self.control_of(first)) if each]

    def _part(self, name: str, candidates: list[TrialSettings], adaptive: Adaptive | None) -> "Row":
        names = {"name": f"{self.name} {name}", "model": f"{self.model or self.name} {name}"}
        plain: dict[str, Any] = {"screening": None, "control": None, "refit": False, **names}
        return replace(self, candidates=candidates, adaptive=adaptive, **plain)


def with_search(rows: Sequence[Row], settings: Settings) -> list[Row]:
    """Puts all rows under their experiment's key `search`, so that they compare fairly."""
    if not rows or not isinstance(settings, Searchable) or not isinstance(settings.search, Search):
        return list(rows)
    known = {key for row in rows for key in _keys(row)}
    for key in settings.search.dimensions:
        check_key(key, known, "search.space.", {"seed", *settings.row_keys()})
    return [_under(row, settings.search) for row in rows]


def _keys(row: Row) -> set[str]:
    """The dotted keys that a search may vary. A baseline has none."""
    trial = row.candidates[0]
    return set() if isinstance(trial, Baseline) else set(flatten(trial.model_dump()))


def _under(row: Row, search: Search) -> Row:
    """Adds the search's screening, test of convergence and ranges, where the row has none."""
    if not (keys := _keys(row)):
        return row
    row = replace(
        row,
        screening=row.screening or search.screening,
        control=row.control or _LENGTHS[search.convergence],
    )
    ranges = {key: span for key, span in search.dimensions.items() if key in keys}
    if row.adaptive or not ranges:
        return row
    own = {"space": row.axes() | ranges, "seed": sorted(row.seeds)}
    try:
        adaptive = Adaptive.model_validate(
            search.model_dump(include=set(Search.model_fields)) | own
        )
        adaptive.check(row.candidates[0], "search.")
    except ValueError as error:
        raise InputError(f"{error} (in the row {row.name})") from None
    return replace(row, candidates=row.candidates[:1], adaptive=adaptive)


def record_row(row: Row) -> SweepRow:
    """The row's entry in a sweep, with its plan but no trials yet."""
    brief = row.screened()
    main = row.in_full(row.candidates[0].model_dump(mode="json")) if brief else row
    flat = [flatten(settings.model_dump(mode="json")) for settings in main.candidates]
    listed = [*main.axes(), "seed"]
    plan = RowPlan(
        settings=row.candidates[0].model_dump(mode="json"),
        candidates=[{key: each[key] for key in listed} for each in flat],
        starts_from=list(row.starts_from),
        refit=row.refit,
    )
    if adaptive := main.adaptive:
        plan.configurations, plan.seeds = adaptive.configurations, adaptive.seed
        plan.space = adaptive.model_dump(mode="json")["space"]
    return SweepRow(
        name=row.name,
        kind=row.kind,
        plan=plan,
        scoring=row.validation.model_dump(mode="json"),
        criterion=row.criterion,
        varied=row.varied(),
        averaged=not row.best_seed,
        screening=record_row(brief) if brief else None,
    )
