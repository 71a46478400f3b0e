"""Work that tests/test_scale.py runs on one device, on several, and in two processes."""

import sys
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import topojax as tj
from conftest import toy_task
from topojax.cli import app, cluster, lab_runs, runs
from topojax.core.batches import share
from topojax.search import sweeping
from topojax.tasks import two_afc
from toys import ToyGenerator, ToyModel

COMMANDS = (
    "sweep --out scan.nc --grid 80 --images {lab}/pictures",
    "plan {lab}/responses.npz --stimuli {lab}/stimuli --rig {lab}/rig.toml --out plan "
    "--sites 1 --sequences 3 --steps 2 --screen 0.01 --current 100",
)


def searches(checkpoint=None):
    """Odd numbers of chunks, blocks and batches, so that a last round is not full."""
    task, latents = toy_task(), ToyGenerator().sample(jax.random.key(0), 30)
    scan = tj.sweep(task, tj.Electrical.each(task.sheet.grid(100), 60), checkpoint=checkpoint)
    best = tj.optimize(task, scan.top(600), steps=3)
    with tj.together():
        seen = ToyModel().respond(ToyGenerator(), latents)["layer4.1"]
    return {"scan": scan.delta_auc, "best": best.delta_auc, **best.path, "seen": seen}


def places():
    """The process and the device of each of twelve jobs."""

    def place(_):
        return np.array([jax.process_index(), jax.jit(lambda: 0)().device.id])

    with tj.together():
        return np.array(list(share(place, range(12))))


def write_pictures(lab):
    (lab / "pictures").mkdir(parents=True)
    for level, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (7, 32, 32, 3), "u1")):
        Image.fromarray(pixels).save(lab / "pictures" / f"{level}.png")


def use_toys(patch=setattr):
    for module in (lab_runs, runs):
        patch(module, "load_model", lambda *_, **__: ToyModel())
    for module in (lab_runs, runs, two_afc):
        patch(module, "load_generator", lambda *_, **__: ToyGenerator())


def refusal(work):
    try:
        work()
    except tj.InputError as error:
        return str(error)
    return ""


def run_commands(lab, *options):
    use_toys()
    for line in COMMANDS:
        app.app([*line.format(lab=lab).split(), *options], standalone_mode=False)
        cluster._join = lambda **_: bool(options)  # a process can join only once


def as_one_of_two(lab, address, rank):
    """Each process has a working folder of its own, as on hosts that share no disk."""
    run_commands(lab, "--coordinator", address, "--processes", "2", "--process-id", str(rank))
    found = searches("steps") | {"places": places()}
    task, sites = toy_task(), toy_task().sheet.grid(100)

    def sweep(current_ua, **options):
        return tj.sweep(task, tj.Electrical.each(sites, current_ua), **options).delta_auc

    with tj.alone():
        found["alone"] = sweep(60) if rank else []
    found["differing"] = refusal(lambda: sweep(60 + rank))
    if rank:
        sweeping.pad_rows = lambda rows, size: tj.Sheet([]) if rows.size > 1 else pad(rows, size)
    found["failing"] = refusal(lambda: sweep(60))
    found["resumed"] = sweep(60, checkpoint="steps")  # any chunk would fail
    np.savez(Path("..", f"found{rank}"), **found)


pad = sweeping.pad_rows

if __name__ == "__main__":
    match sys.argv[1:]:
        case [lab, address, rank]:
            as_one_of_two(lab, address, int(rank))
        case [lab]:
            run_commands(lab)
        case _:
            np.savez("found", **searches(), places=places())
