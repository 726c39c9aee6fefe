"""Which models are saved for prediction: those whose samples are as wide as their errors."""

_NARROWEST = 0.9
"""The least spread, as a share of the true one. A 90% interval then covers 86%."""


def keeps_spread(gamma: float, beta: float) -> bool:
    """Whether the energy score with these settings is least at about the data's own spread.

    For Gaussian data and samples s times as wide, it is proportional to
    (1 + s²)^(β/2) − γ (2 s²)^(β/2). That is least where s² / (1 + s²) = (γ 2^(β/2))^(2 / (2 − β)).
    So γ = ½ gives s = 1, and γ = ¼ gives s = 0.38 at β = 1. At β = 2 only the mean is learnt.
    """
    if beta >= 2 or gamma > 0.5:
        return False
    share = (gamma * 2 ** (beta / 2)) ** (2 / (2 - beta))
    return share / (1 - share) >= _NARROWEST**2
