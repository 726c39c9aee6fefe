"""Makes a `TableSampler` from a table: finds the targets' kinds, fits the guides, and trains."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from disco.errors import InputError
from disco.generative.tablenet import TableNet
from disco.generative.tabular.crossfit import TableFit
from disco.generative.tabular.donors import Donors
from disco.generative.tabular.folds import dealt, with_folds
from disco.generative.tabular.guides import MOST_ROWS, Guides
from disco.generative.tabular.known_sets import KnownSets
from disco.generative.tabular.objectives import Choices, Energy, Objective, Point
from disco.generative.tabular.sampler import Guided, TableSampler, guided
from disco.generative.tabular.seen import Seen
from disco.generative.tabular.supports import Support
from disco.tables.limits import check_size
from disco.training.batches import Batch
from disco.training.checkpoints import Checkpoints
from disco.training.loop import History
from disco.training.noise import derive_seed

_FINEST = 0.02
"""The guides' errors count as at least this share of a target's deviation."""


class Assembly:
    """Holds a `sampler` whose guides are fitted, and whose sampling networks `train` trains.

    Args:
        data: `numbers`, `categories` and `target`; and any `weight`, `group` and `time`.
        kinds: For each target, its kind, or None to find it.
        device: Where the networks train. Trees grow on the CPU.
    """

    def __init__(
        self,
        how: TableFit,
        data: Batch,
        seed: int,
        kinds: Sequence[Support | None] = (),
        device: torch.device | str = "cpu",
        verbose: bool = False,
    ) -> None:
        self._how, self._seed, self._device, self._verbose = how, seed, device, verbose
        self._tasks: list[tuple[str, TableNet, Batch, Objective]] = []
        seen = Seen.from_rows(data)
        self._in_time, data = "time" in data, with_folds(data, seed)
        target = data["target"]
        if not target.var(0).isfinite().all():
            raise InputError("the targets are too large to compute their variance")
        supports = [
            (kind or Support.find(values, data["weight"].numpy())).fitted_to(values)
            for kind, values in zip(kinds or [None] * len(target.T), target.T.numpy(), strict=True)
        ]
        pairs = list(zip(supports, target.T, strict=True))
        learnt = [kind.to_learn(y) for kind, y in pairs if not kind.classes]
        if how.weights is not None and len(how.weights) != len(learnt):
            counts = f"{len(how.weights)} weight(s) for {len(learnt)} target(s)"
            raise InputError(
                f"there are {counts}" + ", as labels take none" * (len(learnt) < len(pairs))
            )
        chosen = [(y if kind.classes else y != 0).long() for kind, y in pairs if kind.outcomes]
        codes = torch.stack(chosen, dim=1) if chosen else target[:, :0].long()
        outcomes = Choices(supports)
        outcomes.known = KnownSets.commonest(codes) if outcomes.joint else None
        choices = self._choices(data, codes, outcomes) if chosen else None
        amounts = self._amounts(data, codes, torch.stack(learnt, 1), supports) if learnt else None
        donors = Donors.from_rows(data, derive_seed(seed, "donors"))
        self.sampler = TableSampler(
            supports, amounts, choices, donors, outcomes.known, seen, doubts_trends=bool(amounts)
        )
        self.sampler.to(device)

    def train(
        self,
        checkpoints: Checkpoints | None = None,
        after_epoch: Callable[[History], None] = lambda _: None,
    ) -> History:
        """The history and checkpoints are the last network's. A resumed run repeats the rest."""
        *earlier, last = self._tasks
        for task in earlier:
            self._train(*task)
        return self._train(*last, checkpoints=checkpoints, after_epoch=after_epoch)

    def _choices(self, data: Batch, codes: Tensor, choices: Choices) -> Guided:
        check_size(0, 0, classes=sum(size if size > 2 else 1 for size in choices.sizes))
        data = {**data, "target": choices.indicators(codes)}
        guides, inputs, shares = self._guide("Choices", data, robust=False)
        net = self._untrained("Choices", inputs)
        net.centre, net.scale = torch.zeros_like(net.centre), torch.ones_like(net.scale)
        inputs = {**inputs, "odds": choices.starting_odds(shares).float(), "codes": codes}
        self._tasks.append(("Choices", net, inputs, choices))
        return Guided(net, guides)

    def _amounts(
        self, data: Batch, codes: Tensor, target: Tensor, supports: list[Support]
    ) -> Guided:
        data = {**data, "target": target}
        if not (counts := target.isfinite().any(1)).all():
            data, codes = {name: values[counts] for name, values in data.items()}, codes[counts]
            data = dealt(data, self._in_time)  # They may all lie in one stretch of time.
        guides, inputs, predicted = self._guide("Amounts", data, robust=True)
        categories = torch.cat([data["categories"], codes.to(data["categories"])], dim=1)
        inputs = {**inputs, "categories": categories, "target": data["target"] - predicted}
        net, how = self._untrained("Amounts", inputs), self._how
        net.scale = net.scale.maximum(_FINEST * guides.scale) * (guides.scale > 0)
        # Of the guides' values, it starts out with the blend and the forest's spread alone.
        net.members.mute(slice(data["numbers"].shape[1] + len(net.scale), -len(net.scale)))
        weights = None if how.weights is None else list(how.weights)
        numeric = [each for each in supports if not each.classes]
        energy = Energy(how.beta, how.gamma, weights, numeric, self._in_time, numeric != supports)
        self._tasks.append(("Amounts", net, {**inputs, "guided": predicted.clone()}, energy))
        return Guided(net, guides)

    def _guide(self, name: str, data: Batch, *, robust: bool) -> tuple[Guides, Batch, Tensor]:
        some = {key: values[:MOST_ROWS] for key, values in data.items()}
        smooth = self._untrained(title := f"{name}' guides", some).to(self._device)
        self._train(title, smooth, some, Point())
        seed = derive_seed(self._seed, name, "trees")
        guides, values = Guides.fit(
            data, smooth.cpu(), seed, self._how.max_steps, robust=robust, in_time=self._in_time
        )
        return guides, *guided(data, values)

    def _untrained(self, name: str, data: Batch) -> TableNet:
        generator = torch.Generator().manual_seed(derive_seed(self._seed, name, "weights"))
        return TableNet.for_data(data, self._how.hidden_size, generator)

    def _train(
        self, name: str, net: TableNet, data: Batch, objective: Objective, **options: object
    ) -> History:
        seed, title = derive_seed(self._seed, name), name * self._verbose
        return self._how.train(net, data, objective, seed=seed, title=title, **options)  # type: ignore[arg-type]
