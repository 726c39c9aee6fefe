import re

from support.jobs import drain
from support.project import set_params


def test_it_counts_the_trials_that_a_run_then_trains(plan, params, disco_command):
    made = plan({"profiles.smoke.hand.adaptive.stop_from_epoch": None})
    printed = disco_command("plan", "--only", "hand")
    trained = drain(made)
    assert f"  {len(trained) + 1} trials, " in printed  # With the refit.
    assert re.search(r"disco_gamma0.5 +4 × .*C=0.0001,0.01", printed)
    assert re.search(r"Time .*: about \d+ s on this machine's CPU", printed)


def test_the_paper_profile_is_planned_without_its_data_and_nothing_changes(
    params, disco_command, tmp_path
):
    # Small batches keep the measuring short.
    set_params(params, {"hand.training.batch_size": 2, "hand.modern": None, "hand.cgan": None})
    before = params.read_bytes()
    printed = disco_command("plan", "--profile", "paper", "--only", "hand")
    assert "62,757 / 10,000 / 8,252 examples" in printed
    assert re.search(r"disco_gamma0.5 +9 × +[\d.]+ (h|days|min) ", printed)
    assert "nyu: 92.0 GB to download" in printed
    assert "2 × 2.7 GB of prepared data" in printed
    assert (list(tmp_path.iterdir()), params.read_bytes()) == ([params], before)
