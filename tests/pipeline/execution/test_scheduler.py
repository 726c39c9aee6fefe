"""Which jobs run side by side, and the replay from which `disco plan` takes its times."""

from collections import Counter
from types import SimpleNamespace

import pytest

from disco_pipelines.definition.tasks import load_task
from disco_pipelines.execution.jobs import Job
from disco_pipelines.execution.queue import Scheduler
from disco_pipelines.search.estimate import Cost, replay
from support.ring import change

ONE_CARD, FOUR_CARDS = [{"CPU": 8, "GPU": 1}], [{"CPU": 8, "GPU": 4}]


def fill(ready, nodes, running=(), **options):
    """Starts jobs until none fits. There is no end of those that are `ready`."""
    jobs = {
        name: Job(load_task(name.split()[0]), SimpleNamespace(kind=f"{name} trial".split()[1]))
        for name in (*ready, *running)
    }
    scheduler = Scheduler([job.task for job in jobs.values()], nodes)
    busy = [scheduler.choose([jobs[name]], [], nodes) for name in running]
    while job := scheduler.choose([jobs[name] for name in ready], busy, nodes, **options):
        busy.append(job)
    return Counter(job.task.name for job in busy[len(running) :])


def test_gpus_are_filled_first_and_other_work_takes_the_cores_left(params):
    assert fill(["words", "hand"], ONE_CARD) == {"hand": 4, "words": 4}
    assert fill(["hand", "words"], [{"CPU": 2}]) == {"hand": 2}
    assert fill(["segmentation", "hand"], ONE_CARD, ["tags"]) == {"hand": 2}


def test_a_core_that_comes_free_goes_to_work_for_an_idle_gpu(params):
    assert fill(["words", "segmentation"], ONE_CARD, ["words"] * 7) == {"segmentation": 1}


def test_single_workers_leave_room_for_a_group_that_waits(params):
    ready = ["segmentation refit", "hand", "words"]
    assert fill(ready, FOUR_CARDS, ["hand"]) == {"words": 7}
    assert fill(ready, FOUR_CARDS) == {"segmentation": 1, "words": 4}


def test_an_autoscaler_sees_the_demand_for_gpus(params):
    assert fill(["words", "hand"], ONE_CARD, overbook=True) == {"hand": 12, "words": 4}


@pytest.mark.parametrize(
    ("changes", "nodes", "seconds"),
    [
        # Four trials of 2 epochs, then tests of 2, 1, 1, 1 and 1 seconds.
        ({}, [{"CPU": 1}], 4 * 20 + 6),
        ({}, [{"CPU": 3}], 2 * 20 + 2),
        ({}, [{"CPU": 64}], 20 + 2),
        ({"ring.refit": True}, [{"CPU": 64}], 20 + 30 + 3),
        ({"ring.search.convergence": "double"}, [{"CPU": 64}], 20 + 40 + 2),
        ({"resources.gpus_per_worker": 1}, [{"CPU": 8, "GPU": 2}], (2 * 20 + 3) / 10),
        ({"resources.gpus_per_worker": 0.25}, ONE_CARD, (4 * 20 + 6) / 10),
    ],
)
def test_the_replay_takes_as_long_as_the_schedule_worked_out_by_hand(lab, changes, nodes, seconds):
    change(changes)
    costs = dict.fromkeys(["gamma0", "gamma0.5"], Cost(epoch=10, refit_epoch=15, test=1))
    found = replay([load_task("ring")], {"ring": costs}, nodes, speed_up=10)
    assert found.seconds == pytest.approx(seconds)
