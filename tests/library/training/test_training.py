import json
import math

import pytest
import torch
from torch import distributed, multiprocessing, nn

import disco
from disco.errors import DivergedError, InputError, PreemptedError
from disco.training.batches import OnDisk, load_splits
from disco.training.checkpoints import Checkpoints, load_state, save_state
from disco.training.loop import train
from disco.training.predict import predict
from disco.training.recipe import Recipe
from disco.training.split_files import write_split
from support.workers import START

# 33 examples in batches of 8: the last batch leaves the second of two workers with nothing.
INPUTS = torch.randn(33, 3, generator=torch.Generator().manual_seed(0))
DATA = {"x": INPUTS, "y": INPUTS[:, :2].sin()}
RECIPE = Recipe(epochs=10, batch_size=8, learning_rate=0.02)


class Model(nn.Module):
    def __init__(self, gamma=0.5, stop_after=math.inf):
        super().__init__()
        torch.manual_seed(0)
        head = nn.Sequential(nn.Linear(8 + 2, 8), nn.ReLU(), nn.Linear(8, 2))
        self.net = disco.DiscoNet(nn.Linear(3, 8), head, noise_size=2)
        self.gamma, self.stop_after, self.steps = gamma, stop_after, 0

    def forward(self, batch, noise):
        if self.steps == self.stop_after:
            raise KeyboardInterrupt
        self.steps += 1
        samples = self.net(batch["x"], noise.uniform(4, 2))
        return disco.energy_score(samples, batch["y"], gamma=self.gamma)


class Square(nn.Module):
    """The loss w²/2, whose gradient is w."""

    def __init__(self):
        super().__init__()
        self.weight, self.seen = nn.Parameter(torch.ones((), dtype=torch.float64)), []

    def forward(self, batch, noise):
        self.seen += batch["index"].tolist()
        return (self.weight**2 / 2).expand(len(batch["index"]))


def test_steps_are_sgd_with_momentum_and_weight_decay():
    model = Square()
    recipe = Recipe(epochs=2, batch_size=4, learning_rate=0.1, momentum=0.5)
    history = train(model, {"index": torch.arange(10)}, recipe, seed=0, weight_decay=0.25)
    weight, velocity, losses = 1.0, 0.0, []
    for _ in range(6):
        losses.append(weight**2 / 2)
        velocity = 0.5 * velocity + weight + 0.25 * weight
        weight -= 0.1 * velocity
    assert history.losses == pytest.approx(losses)
    assert model.weight.item() == pytest.approx(weight)
    mean = (4 * losses[0] + 4 * losses[1] + 2 * losses[2]) / 10
    assert history.epochs[0] == {"epoch": 1, "loss": pytest.approx(mean)}
    first, second = model.seen[:10], model.seen[10:]
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_adamw_shrinks_the_weights_directly():
    model, recipe = Square(), Recipe(1, 1, "adamw", learning_rate=0.1)
    train(model, {"index": torch.arange(1)}, recipe, seed=0, weight_decay=0.5)
    assert model.weight.item() == pytest.approx(1 - 0.1 * 0.5 - 0.1)


def test_the_cosine_schedule_rises_then_falls():
    rates = [Recipe(learning_rate=2, schedule="cosine").rate_at(step, 1000) for step in range(1000)]
    assert rates[:100] == sorted(rates[:100])
    assert rates[100:] == sorted(rates[100:], reverse=True)
    assert [rates[step] for step in (0, 100, 550, 999)] == pytest.approx([0, 2, 1, 0], abs=0.02)


@pytest.mark.parametrize("optimiser", ["sgd", "adam", "adamw"])
@pytest.mark.parametrize("stop_after", [1, 10, 13])
def test_a_resumed_run_repeats_no_step_and_equals_an_unbroken_one(tmp_path, optimiser, stop_after):
    recipe = Recipe(epochs=4, batch_size=8, optimiser=optimiser, schedule="cosine")
    unbroken, resumed, checkpoints = Model(), Model(), Checkpoints(tmp_path, interval=0)
    expected = train(unbroken, DATA, recipe, seed=1)
    with pytest.raises(KeyboardInterrupt):
        train(Model(stop_after=stop_after), DATA, recipe, seed=1, checkpoints=checkpoints)
    assert train(resumed, DATA, recipe, seed=1, checkpoints=checkpoints) == expected
    assert resumed.steps == 20 - stop_after
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("damage", [lambda old: old[:-40], lambda old: old.replace(b"*", b"+")])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, damage):
    checkpoints = Checkpoints(tmp_path)
    for step in (1, 2):
        checkpoints.save(
            step, {"step": step, "bytes": torch.full((99,), ord("*"), dtype=torch.uint8)}
        )
    newest = max(tmp_path.iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        load_state(newest)
    assert checkpoints.latest()["step"] == 1
    assert not newest.exists()


def test_a_preempted_run_goes_on_from_its_last_step(tmp_path):
    checkpoints, model = Checkpoints(tmp_path, interval=math.inf), Model()
    model.register_forward_hook(
        lambda *_: checkpoints.preempted.set() if model.steps == 13 else None
    )
    with pytest.raises(PreemptedError, match="step 13"):
        train(model, DATA, RECIPE, seed=0, checkpoints=checkpoints)
    resumed = Model()
    history = train(resumed, DATA, RECIPE, seed=0, checkpoints=Checkpoints(tmp_path))
    assert resumed.steps == 50 - 13
    assert history == train(Model(), DATA, RECIPE, seed=0)


def test_equal_states_are_equal_files(tmp_path):
    for name in "ab":
        save_state(tmp_path / name, {"model": Model().state_dict()})
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def worker(rank, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    (folder / f"{rank}.json").write_text(json.dumps(train(Model(), DATA, RECIPE, seed=0).losses))
    torch.save(sampled(seen := []) | {"seen": torch.cat(seen)}, folder / f"{rank}.pt")
    distributed.destroy_process_group()


def sampled(seen):
    model = Model()

    def outputs(batch, noise):
        seen.append(batch["row"])
        return {"samples": model.net(batch["x"], noise.uniform(3, 2))}

    return predict(model, DATA | {"row": torch.arange(33)}, outputs, key="test", batch_size=8)


def test_two_workers_take_the_steps_of_one_and_score_each_example_once(tmp_path):
    multiprocessing.start_processes(worker, (tmp_path,), nprocs=2, start_method=START)
    alone = train(Model(), DATA, RECIPE, seed=0).losses
    assert len(alone) == 50
    for rank in (0, 1):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == pytest.approx(alone, abs=1e-5)
    found = [torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)]
    assert sorted(torch.cat([each["seen"] for each in found]).tolist()) == list(range(33))
    for each in found:
        torch.testing.assert_close(each["samples"], sampled([])["samples"])


def test_a_gpu_takes_the_steps_of_the_cpu(device):
    expected, found = (train(Model().to(at), DATA, RECIPE, seed=0) for at in ("cpu", device))
    assert found.losses == pytest.approx(expected.losses, abs=1e-4)


class Strict(Model):
    def forward(self, batch, noise):
        if self.net.head[0].weight.abs().max() > 1e12:
            raise ValueError("as torch.distributions would")
        return super().forward(batch, noise)


@pytest.mark.parametrize("kind", [Model, Strict])
def test_a_gpu_names_the_step_that_diverged_though_it_reads_it_later(device, kind):
    messages = []
    for at in ("cpu", device):
        with pytest.raises(DivergedError) as caught:
            train(kind().to(at), DATA, Recipe(batch_size=2, learning_rate=1e4), seed=0)
        messages.append(str(caught.value).partition(" at step ")[2])
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("gamma", "rate", "message"),
    [(0.5, 1e4, "learning rate may be too high"), (1.0, 0.05, "γ above ½")],
)
def test_divergence_ends_training_early_and_says_why(gamma, rate, message):
    model = Model(gamma)
    with pytest.raises(DivergedError, match=message) as caught:
        train(model, DATA, Recipe(epochs=1000, batch_size=8, learning_rate=rate), seed=0)
    assert model.steps < 500
    assert "inf" not in str(caught.value)  # The runaway is caught while it is finite.


def test_a_loss_that_is_not_a_number_is_divergence():
    with pytest.raises(DivergedError, match="nan at step 1"):
        train(Model(), {"x": INPUTS * math.nan, "y": DATA["y"]}, RECIPE, seed=0)


def test_predictions_do_not_depend_on_the_batch_size():
    model = Model()

    def outputs(batch, noise):
        return {"samples": model.net(batch["x"], noise.uniform(3, 2))}

    one, other = (predict(model, DATA, outputs, key="test", batch_size=size) for size in (5, 64))
    assert one["samples"].shape == (33, 3, 2)
    torch.testing.assert_close(one, other)


def test_a_model_with_dropout_resumes_to_the_same_weights(tmp_path):
    def model(**options):
        made = Model(**options)
        made.net.head.insert(1, nn.Dropout(0.5))
        return made

    checkpoints = Checkpoints(tmp_path, interval=0)
    expected = train(model(), DATA, RECIPE, seed=1)
    with pytest.raises(KeyboardInterrupt):
        train(model(stop_after=7), DATA, RECIPE, seed=1, checkpoints=checkpoints)
    assert train(model(), DATA, RECIPE, seed=1, checkpoints=checkpoints) == expected


def test_a_checkpoint_without_a_generator_still_resumes(tmp_path):
    checkpoints = Checkpoints(tmp_path, interval=0)
    with pytest.raises(KeyboardInterrupt):
        train(Model(stop_after=7), DATA, RECIPE, seed=1, checkpoints=checkpoints)
    state = checkpoints.latest()
    del state["generators"], state["optimiser"]["param_groups"][0]["lr_multiplier"]
    checkpoints.save(7, state)
    expected = train(Model(), DATA, RECIPE, seed=1)
    assert train(Model(), DATA, RECIPE, seed=1, checkpoints=checkpoints) == expected


@pytest.mark.parametrize("optimiser", ["sgd", "adam", "adamw"])
def test_a_parameter_of_speed_g_moves_as_g_times_an_ordinary_one(optimiser):
    class Line(nn.Module):
        def __init__(self, gain, speed):
            super().__init__()
            self.slope = nn.Parameter(torch.full((), 0.5 / gain, dtype=torch.float64))
            self.offset = nn.Parameter(torch.ones((), dtype=torch.float64))
            self.gain, self.speeds = gain, {self.slope: speed}

        def forward(self, batch, noise):
            # So small a loss that Adam's epsilon matters.
            error = self.gain * self.slope * batch["x"][:, 0] + self.offset - batch["y"][:, 0]
            return 1e-7 * error.square()

    scaled, grouped = Line(4, 1), Line(1, 4)
    for model in (scaled, grouped):
        train(model, DATA, Recipe(3, 8, optimiser, schedule="cosine"), seed=0, weight_decay=1e-7)
        train(model, DATA, Recipe(3, 8, optimiser), seed=0, weight_decay=0.5)
    assert grouped.slope.item() == pytest.approx(4 * scaled.slope.item(), rel=1e-9)
    assert grouped.offset.item() == pytest.approx(scaled.offset.item(), rel=1e-9)


def test_the_largest_array_stays_on_disk_and_trains_the_same(tmp_path):
    paths = [tmp_path / "a.h5", tmp_path / "b.h5"]
    for path, rows in zip(paths, (slice(20), slice(20, None)), strict=True):
        part = {name: values[rows].numpy() for name, values in DATA.items()}
        write_split(path, list(map(str, range(33)[rows])), [part])
    data = load_splits(paths, memory_bytes=DATA["x"].nbytes)
    assert (type(data["x"]), type(data["y"])) == (OnDisk, torch.Tensor)
    assert train(Model(), data, RECIPE, seed=1) == train(Model(), DATA, RECIPE, seed=1)
