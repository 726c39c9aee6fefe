"""What the report and the audit get: the paper's claims, with the tables and the figures."""

import io
import itertools
import math
from collections import defaultdict
from statistics import fmean

import numpy as np

from disco.hands.camera import xyz_to_uvd
from disco_pipelines.api import (
    CONVERGED,
    REFIT,
    Claim,
    Columns,
    Effect,
    Examples,
    Finding,
    Gap,
    Measured,
    NotRunError,
    Reporting,
    Results,
    SweepRow,
    budget_of,
)
from disco_pipelines.experiments.hand.experiment import CGAN, CGAN_FIXED, DISCO, GAMMA_ZERO, MODERN
from disco_pipelines.experiments.hand.extras import POINTWISE
from disco_pipelines.experiments.hand.figures import draw
from disco_pipelines.experiments.hand.migrations import camera_of
from disco_pipelines.experiments.hand.model import finger_of
from disco_pipelines.experiments.hand.tables import (
    TABLE_2,
    TABLE_3,
    TABLE_4_DISCO,
    TABLE_4_OTHERS,
    data_settings,
    tabulate,
)

_BASES = ("base_sigma1", "base_sigma5", "base_sigma10")
_DISCOS = (GAMMA_ZERO, "disco_gamma0.25", DISCO)
_CS, _BEST_C = {0.0001, 0.001, 0.01}, 0.001
_ALIKE, _COMPARABLE = 0.05, 0.10
_CLEAR_CORRELATION = 0.05
_PAPERS_STEPS = 98_000
"""400 epochs of 62,757 frames, in batches of 256."""
_OVER_C = "the worst C's validation ProbLoss, in % above the best's"

_FROM_JOINT_ERRORS = {
    "mejee": lambda errors: errors.mean(1),
    "majee": lambda errors: errors.max(1),
    "ff80": lambda errors: 100.0 * (errors.max(1) <= 80),
}


def _row(results: Results, name: str) -> SweepRow:
    if not (row := results.sweep.row(name)) or not row.selected:
        raise NotRunError(f"The row {name} has no results.")
    return row


def _loss_by_c(results: Results, name: str) -> dict[float, float]:
    """Returns each C's validation loss, averaged over seeds. Only the best C is ever tested."""
    row, losses = _row(results, name), defaultdict(list)
    if row.screening:
        raise NotRunError(
            "Only one value of C was trained in full, since the others were screened."
        )
    for trial in map(results.trial, row.trials):
        loss = row.validation.get(trial.id, {}).get("prob_loss")
        losses[trial.identity.settings["C"]].append(math.inf if loss is None else loss)
    if not losses.keys() >= _CS:
        raise NotRunError("The grid lacks one of the paper's three values of C.")
    return {c: fmean(losses[c]) for c in sorted(_CS)}


def _range_over_c(results: Results, name: str) -> float:
    losses = _loss_by_c(results, name).values()
    return max(losses) / min(losses) - 1


def _disco_ignores_c(results: Results) -> Finding:
    ranges = {name: _range_over_c(results, name) for name in _DISCOS}
    text = "; ".join(f"{name}: {share:.1%}" for name, share in ranges.items())
    effects = [
        Effect(f"{name}: {_OVER_C}", 100 * share, below=100 * _ALIKE)
        for name, share in ranges.items()
    ]
    return Finding(max(ranges.values()) <= _ALIKE, f"{text}.", effects=effects)


def _base_depends_on_c(results: Results) -> Finding:
    found = _range_over_c(results, _BASES[0])
    effect = Effect(f"BASE: {_OVER_C}", 100 * found, above=100 * _ALIKE)
    return Finding(found > _ALIKE, f"{found:.1%}.", effects=[effect])


def _best_c(results: Results) -> Finding:
    losses = _loss_by_c(results, _BASES[0])
    text = "; ".join(f"C={c:g}: {loss:.4g}" for c, loss in losses.items())
    effects = [
        Effect(f"Validation ProbLoss: C={_BEST_C} − C={c:g}", losses[_BEST_C] - loss, below=0)
        for c, loss in losses.items()
        if c != _BEST_C
    ]
    return Finding(min(losses, key=losses.__getitem__) == _BEST_C, f"{text}.", effects=effects)


def _convergence(results: Results) -> Finding:
    budget = budget_of(results, _row(results, _BASES[0]))
    if not budget or budget.gain is None:
        raise NotRunError("It needs a test of convergence: set hand.search.convergence.")
    # The second half of training gains more than further steps would, so it proves no failure.
    holds = budget.converged or (None if budget.halved else False)
    name = f"Gain from {'the second half of' if budget.halved else 'twice'} the steps, in %"
    effect = Effect(name, 100 * budget.gain, below=100 * CONVERGED)
    return Finding(holds, f"{budget.test.capitalize()}.", effects=[effect])


def _few_steps(results: Results) -> str:
    steps = results.trial(str(_row(results, _BASES[0]).selected)).steps
    if steps > _PAPERS_STEPS / 10:
        return ""
    return f"This profile stops after {steps:,} steps, and the paper after about {_PAPERS_STEPS:,}."


def _is_end_of_a_finger(one: str, other: str) -> bool:
    finger = finger_of(one)
    return bool(finger) and finger == finger_of(other) and "tip" in one + other


def _correlations(results: Results) -> Finding:
    joints = [name.lower() for name in data_settings(results).joint_names or ()]
    neighbours = enumerate(itertools.pairwise(joints))
    tips = [at for at, pair in neighbours if _is_end_of_a_finger(*pair)]
    if not tips:
        raise NotRunError("No joint is named as a finger's tip: see hand.data.joints.")
    means = {}
    for name in (GAMMA_ZERO, DISCO):
        by_frame = results.examples(f"figures_{_row(results, name).name}").columns["correlations"]
        means[name] = float(np.nan_to_num(by_frame[:, tips, np.add(tips, 1)]).mean())
    text = "; ".join(f"{name}: {mean:.2f}" for name, mean in means.items())
    gap = means[DISCO] - means[GAMMA_ZERO]
    effects = [Effect(f"Correlation: {DISCO} − {GAMMA_ZERO}", gap, above=_CLEAR_CORRELATION)]
    if abs(gap) < _CLEAR_CORRELATION:
        return Finding(None, f"{text}, too close to tell.", effects=effects)
    return Finding(gap > 0, f"{text}.", effects=effects)


def _all_correlated(results: Results) -> str:
    overall = {}
    for name in (GAMMA_ZERO, DISCO):
        by_frame = results.examples(f"figures_{name}").columns["correlations"]
        overall[name] = np.nanmean(abs(by_frame[:, *np.triu_indices(by_frame.shape[1], 1)]))
    if not overall[GAMMA_ZERO] > overall[DISCO]:
        return ""
    return (
        f"At γ = 0 the samples cover {_mean(results, GAMMA_ZERO, 'coverage80'):.0f}% with their "
        "80% intervals, and what spread is left moves the whole hand together: any two joints "
        f"correlate by {overall[GAMMA_ZERO]:.2f} in size, against {overall[DISCO]:.2f} at γ = 0.5."
    )


def _mean(results: Results, name: str, metric: str) -> float:
    shown = results.shown(name)
    return shown.cells()[metric].mean if shown else math.nan


def _collapse(results: Results) -> str:
    own, base = (_mean(results, name, "coverage80") for name in (GAMMA_ZERO, _BASES[-1]))
    if not own < base:
        return ""
    return (
        f"Nothing rewards spread at γ = 0, so its samples collapse: their 80% intervals hold "
        f"{own:.0f}% of the labels, against {base:.0f}% for BASE with its added noise."
    )


def _cost_of_meu(results: Results) -> str:
    meu, best = (_mean(results, name, "mejee") for name in (DISCO, f"{DISCO}_best"))
    if not best < (1 - _ALIKE) * meu:
        return ""
    return (
        f"MEU must pick one of the samples, and widely spread ones all lie far from their centre: "
        f"γ = 0.5 is off by {meu:.1f} mm with MEU, but by {best:.1f} mm with the best decision."
    )


def _behind_base(results: Results) -> str:
    meu, best, base = (_mean(results, n, "mejee") for n in (DISCO, f"{DISCO}_best", _BASES[0]))
    if not meu - best > (meu - base) / 2 > 0:
        return ""
    return (
        f"Most of γ = 0.5's gap is the cost of MEU, which must pick one of the samples: it is off "
        f"by {meu:.1f} mm, its best decision by {best:.1f} mm, and BASE by {base:.1f} mm."
    )


_OCCLUSION = Gap("spread", [(f"{DISCO}_visible", f"{DISCO}_hidden")])


def _occlusion(results: Results) -> Finding:
    if not results.shown(f"{DISCO}_hidden"):
        raise NotRunError(
            "These data do not say which joints are hidden. See the figures samples_*."
        )
    return _OCCLUSION.apply(results, ())


_SETUP, _RESULTS, _GANS, _OTHERS = (f"DISCO Nets, section 4.{part}" for part in "1234")
_DISCO_AND_BASE = list(itertools.product(_DISCOS, _BASES))
_WORST_C = "The worst C's validation ProbLoss, averaged over seeds,"

CLAIMS = (
    Claim(
        "disco_beats_base",
        _RESULTS,
        "Every DISCO Net has a lower ProbLoss than BASE.",
        Gap("prob_loss", _DISCO_AND_BASE),
        _collapse,
    ),
    Claim(
        "disco_beats_base_pointwise",
        _RESULTS,
        "Every DISCO Net has a lower mean joint error than BASE.",
        Gap("mejee", _DISCO_AND_BASE),
        _behind_base,
    ),
    Claim(
        "half_is_best",
        _RESULTS,
        "γ = 0.5 has the lowest ProbLoss of the three γ.",
        Gap("prob_loss", [(DISCO, other) for other in _DISCOS[:2]]),
    ),
    Claim(
        "half_stays_accurate",
        _RESULTS,
        "γ = 0.5 costs no pointwise accuracy.",
        Gap("mejee", [(DISCO, GAMMA_ZERO)], below=_ALIKE),
        _cost_of_meu,
    ),
    Claim(
        "zero_noise",
        _RESULTS,
        "All-zero noise predicts about as well as MEU.",
        Gap("mejee", [(f"{DISCO}_zero_noise", DISCO)], _ALIKE, -_ALIKE),
        _cost_of_meu,
    ),
    Claim(
        "mean_like_meu",
        _RESULTS,
        "The samples' mean predicts about as well as MEU.",
        Gap("mejee", [(f"{DISCO}_mean", DISCO)], _ALIKE, -_ALIKE),
        _cost_of_meu,
    ),
    Claim(
        "base_pointwise",
        _SETUP,
        "BASE's own prediction scores about as its MEU does.",
        Gap("mejee", [(POINTWISE, _BASES[0])], _ALIKE, -_ALIKE),
    ),
    Claim(
        "disco_ignores_c",
        _SETUP,
        "DISCO Nets do about as well at each C.",
        Measured(f"{_WORST_C} is within {_ALIKE:.0%} of the best's, at each γ.", _disco_ignores_c),
    ),
    Claim(
        "base_depends_on_c",
        _SETUP,
        "BASE does depend on C.",
        Measured(f"{_WORST_C} is over {_ALIKE:.0%} above the best's.", _base_depends_on_c),
    ),
    Claim(
        "base_best_c",
        _SETUP,
        f"BASE is best at C = {_BEST_C}.",
        Measured("That C has the lowest validation ProbLoss, averaged over seeds.", _best_c),
    ),
    Claim(
        "base_converges",
        _SETUP,
        "BASE has converged by its last epoch.",
        Measured("Twice the steps lower its validation ProbLoss by under 2%.", _convergence),
        _few_steps,
    ),
    Claim(
        "correlations",
        "DISCO Nets, Figure 4",
        "At γ = 0.5 the joints of a finger are more correlated than at γ = 0.",
        Measured(
            "The mean correlation of fingertips with their next joints is higher. It is of one "
            f"seed, so a difference under {_CLEAR_CORRELATION} is inconclusive.",
            _correlations,
        ),
        _all_correlated,
    ),
    Claim(
        "occlusion",
        "DISCO Nets, Figure 3",
        "The samples spread where the hand is occluded.",
        Measured(f"Visible minus hidden joints, at γ = 0.5. {_OCCLUSION.text}", _occlusion),
    ),
    Claim(
        "cgan_needs_features",
        _GANS,
        "The cGAN does better with DISCO's convolutions than with its own.",
        Gap("prob_loss", [(CGAN_FIXED, CGAN)]),
    ),
    Claim(
        "disco_beats_cgan",
        _GANS,
        "DISCO has a lower ProbLoss than either cGAN.",
        Gap("prob_loss", [(DISCO, CGAN_FIXED), (DISCO, CGAN)]),
    ),
    Claim(
        "comparable_to_prior",
        _OTHERS,
        "The refitted DISCO Net is about as accurate as NYU-Prior, refined or not.",
        Gap("mejee", [(REFIT, "nyu_prior"), (REFIT, "nyu_prior_refined")], below=_COMPARABLE),
    ),
)


def recompute(columns: Columns) -> Columns:
    """Computes the point metrics again from the stored poses, with no code of `score`."""
    found = {}
    for metric in _FROM_JOINT_ERRORS.keys() & columns.keys():
        offsets = columns.get(f"pose_{metric}", columns.get("pose", np.nan)) - columns["truth"]
        errors = np.linalg.norm(offsets.reshape(len(offsets), -1, 3), axis=-1)
        found[metric] = _FROM_JOINT_ERRORS[metric](errors)
        if metric == "ff80":  # At the very limit, rounding decides.
            found[metric] = np.where(abs(errors.max(1) - 80) < 1e-4, columns[metric], found[metric])
    return dict(sorted(found.items()))


def export(examples: Examples) -> dict[str, str]:
    """Returns the poses as text for `disco score`, with a file for each metric's own pose."""
    texts, camera = {}, camera_of(examples.columns)
    for name, poses in examples.columns.items():
        if name == "truth" or name.startswith("pose"):
            uvd = xyz_to_uvd(poses.astype(float).reshape(len(poses), -1, 3), camera=camera)
            np.savetxt(text := io.StringIO(), uvd.reshape(poses.shape), "%.6f")
            texts[f".{name}.txt"] = text.getvalue()
    return texts


REPORTING = Reporting(
    tabulate,
    draw,
    recompute,
    export,
    published=(TABLE_2, TABLE_3, TABLE_4_OTHERS, TABLE_4_DISCO),
    claims=CLAIMS,
    departures=(
        "Inferred, since the paper does not say: 100 samples in testing, σ as a variance, and the "
        "labelled palm as the cube's centre. Only rows that are marked labelled_palm use that.",
        "Our own choices: 20 samples on validation, and all settings of the cGANs.",
        "With cgan.equal_steps, the fixed cGAN takes its convolutions from a DISCO Net of half the "
        "epochs, and then trains for the other half. The paper's takes the best DISCO Net's.",
        "The paper calls BASE converged once its validation loss changes by under 3%. A falling "
        "learning rate would meet that by itself, so we ask what twice the steps gain.",
        "Beyond the paper: the locator, the modern recipe and its Gaussian baseline, the task "
        "loss, calibration and the adaptive search.",
    ),
    restricted=(
        "noise_draws",
        *(f"{stem}_{row}" for stem in ("gallery", "samples") for row in (DISCO, MODERN)),
    ),
)
