"""A row of a table, and the trials that compete for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from disco.errors import InputError
from disco_pipelines.definition.space import Adaptive, Search, Searchable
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
        screening: The share of their training for which settings are tried; see `Search`.
        control: How many times as long its choice is trained once more, to test convergence.
            With 1 it is not tested, which suits a row that no claim compares.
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
    screening: float | None = None
    control: float | None = None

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
    """The rows under their experiment's key `search`."""
    if not isinstance(settings, Searchable) or not isinstance(search := settings.search, Search):
        return list(rows)
    space = {key: each for key, each in search.space.items() if each is not None}
    known = {key for row in rows for key in flatten(row.candidates[0].model_dump())} - {"seed"}
    for key in space if rows else ():
        if key in settings.row_keys():
            raise InputError(f"search.space.{key} tells the rows apart, or is fixed by the data")
        if key not in known:
            known -= set(settings.row_keys())
            raise InputError(f"search.space.{key} is not one of {', '.join(sorted(known))}")
    control = {"half": 0.5, "double": 2.0, None: None}[search.convergence]
    return [
        replace(
            _with_ranges(row, search, space),
            screening=row.screening or search.screening,
            control=row.control or control,
        )
        for row in rows
    ]


def _with_ranges(row: Row, search: Search, space: Mapping[str, Any]) -> Row:
    """What else the row's grid varies is searched too, as choices."""
    template = row.candidates[0]
    own = {key: each for key, each in space.items() if key in flatten(template.model_dump())}
    if row.adaptive or not own:
        return row
    shared = search.model_dump(exclude={"space", "screening", "convergence"})
    try:
        adaptive = Adaptive(space=row.axes() | own, seed=row.seeds, **shared)
        adaptive.check(template, block="search")
    except ValueError as error:
        raise InputError(f"{error} (in the row {row.name})") from None
    return replace(row, candidates=[template], adaptive=adaptive)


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
        screening=record_row(brief) if brief else None,
    )
