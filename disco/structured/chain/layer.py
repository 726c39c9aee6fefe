"""A linear-chain CRF, as a layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from disco.errors import InputError
from disco.structured.chain.distribution import ChainDistribution
from disco.structured.chain.recorded import RecordedChain
from disco.structured.distribution import Distribution
from disco.structured.initial import Initialised, zeros
from disco.structured.opaque import as_tensor, is_recording


class ChainCRF(Initialised):
    """Adds learnt scores for neighbouring labels to a network's scores, as in a tagger.

    Any rules are saved in the `state_dict`, as `rules`. Those that it is built with hold whatever
    is loaded, unless they are tensors on the meta device, which have no values.

    Args:
        num_labels: L.
        allowed: Booleans (L, L), false where the column's label must not follow the row's.
        allowed_start: Booleans (L,), false for the labels that must not come first.
        allowed_end: The same for the last label.

    Attributes:
        transitions: (L, L), the score of the column's label after the row's. It starts at zero.
        start: (L,), the score of each label in the first place.
        end: (L,), and in the last.

    Examples:
        >>> crf = ChainCRF(2, allowed=[[True, False], [True, True]])  # No 1 after a 0.
        >>> scores = torch.tensor([[[1.0, 0.0], [0.0, 3.0], [1.0, 0.0]]])
        >>> crf(scores).mode
        tensor([[1, 1, 0]])
        >>> (-crf(scores).log_prob(torch.tensor([[1, -1, 0]]))).mean().backward()
    """

    transitions: Tensor
    start: Tensor
    end: Tensor
    rules: Tensor | None

    def __init__(
        self,
        num_labels: int,
        *,
        allowed: Tensor | Sequence[Sequence[bool]] | None = None,
        allowed_start: Tensor | Sequence[bool] | None = None,
        allowed_end: Tensor | Sequence[bool] | None = None,
    ) -> None:
        super().__init__()
        if num_labels < 1:
            raise InputError(f"num_labels must be positive, not {num_labels}")
        self.num_labels = num_labels
        self._new_parameter("transitions", zeros(num_labels, num_labels))
        self._new_parameter("start", zeros(num_labels))
        self._new_parameter("end", zeros(num_labels))
        rules = (
            _rule("allowed", allowed, self.transitions.shape),
            _rule("allowed_start", allowed_start, self.start.shape),
            _rule("allowed_end", allowed_end, self.end.shape),
        )
        self._allowed: Tensor | None = None  # No buffer, since loaders replace those.
        if any(rule.is_meta for rule in rules):  # All is forbidden, until the rules are loaded.
            self._new_buffer("rules", zeros(num_labels + 1, num_labels + 1).bool())
        elif all(rule.all() for rule in rules):
            self.register_buffer("rules", None)
        else:
            self._allowed = _bordered(*rules)
            self._new_buffer("rules", self._allowed)

    def extra_repr(self) -> str:
        return f"num_labels={self.num_labels}"

    def forward(self, scores: Tensor, mask: Tensor | None = None) -> Distribution:
        """Returns the distribution over labellings (B, N). Its groups are `unary` and `distance1`.

        Args:
            scores: (B, N, L), for each position and label. −inf forbids.
            mask: Booleans (B, N), false for the positions that have no tag, such as padding and a
                word's later pieces. The chain links each of the others to the next.
        """
        if scores.ndim != 3:  # The other checks lie where a traced model makes them too.
            raise InputError(f"scores must have three axes (B, N, L), not {tuple(scores.shape)}")
        if mask is not None:
            mask = as_tensor(mask).to(scores.device)
        dtype = torch.promote_types(scores.dtype, torch.float32)
        table = _bordered(self.transitions, self.start, self.end).to(dtype)
        allowed = self.rules if self._allowed is None else self._allowed
        if allowed is not None:
            table = table.where(allowed.to(table.device), -torch.inf)
        if is_recording():
            return RecordedChain(scores.to(dtype), table, mask)
        return ChainDistribution(scores.to(dtype), table, mask)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Keeps the rules that it was built with. The weights' own may differ, or be missing."""
        if self._allowed is not None:
            device = state_dict.get(f"{prefix}transitions", self.transitions).device
            state_dict[f"{prefix}rules"] = self._allowed.to(device, copy=True)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _rule(name: str, given: Any, shape: torch.Size) -> Tensor:
    """On the CPU, unless it is on the meta device already."""
    if given is None:
        return torch.ones(shape, dtype=torch.bool, device="cpu")
    on_meta = isinstance(given, Tensor) and given.is_meta
    rule = given if on_meta else torch.as_tensor(given, device="cpu")
    if rule.dtype != torch.bool or rule.shape != shape:
        raise InputError(
            f"{name} must be boolean with shape {tuple(shape)}, not {rule.dtype} with shape "
            f"{tuple(rule.shape)}"
        )
    return rule


def _bordered(transitions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """One table (L + 1, L + 1), whose last label stands for the outside of a sequence."""
    corner = start.new_ones(1) if start.dtype == torch.bool else start.new_zeros(1)
    return torch.cat([torch.cat([transitions, end[:, None]], 1), torch.cat([start, corner])[None]])
