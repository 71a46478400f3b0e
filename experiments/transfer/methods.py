"""Each way to choose images and contacts, on the same channels of an implant."""

import shutil
from collections import defaultdict

import numpy as np
from lab import Lab, Result, dose_at, stimulate

import topojax as tj

EXPERIMENTS = {1: (1.6, (0, 1)), 2: (1.2, (2, 3))}
"""The paper's two spacings in mm, and the implants that get each."""
SMALL = {"sites": 8, "sequences": 4, "screen": 0.003}
"""The paper has 30 sequences a site. These sizes let two CPU cores try every method."""
CONTACT_SPACING_MM = 1.2
RANKED, PLAN = "ranked, as in the paper", "topojax plan"


def results_of(lab: Lab, experiment: int) -> dict[str, list[Result]]:
    """By method, for every planned channel of an experiment's implants."""
    (spacing_mm, seeds), joined = EXPERIMENTS[experiment], defaultdict(list)
    options = tj.PlanOptions(spacing_mm=spacing_mm, **SMALL)
    for seed in seeds:
        for method, results in tried(lab, f"implant-{seed}", seed, options).items():
            joined[method] += [each | {"implant": seed} for each in results]
    return joined


def tried(
    lab: Lab, name: str, seed: int, options: tj.PlanOptions, every_method: bool = True
) -> dict[str, list[Result]]:
    return lab.kept(name, lambda: _try(lab, name, seed, options, every_method))


def _try(
    lab: Lab, name: str, seed: int, options: tj.PlanOptions, every_method: bool
) -> dict[str, list[Result]]:
    (subject, recording), folder = lab.implant(seed), lab.out / name
    shutil.rmtree(folder, ignore_errors=True)  # ours, from a run that was interrupted
    networks, array = (lab.model, lab.generator), subject.array
    experiment = tj.plan_experiment(
        folder, *networks, lab.stimuli, recording, array, options, keep_steps_in=lab.out / "steps"
    )
    features = lab.reference_activations("model")
    placements = {
        "array": experiment.survey.placements[0],
        "own site": tj.place(features, lab.model.sheet, recording, array, rigid=False),
    }
    means, latents = recording.means(), lab.stimuli.latents
    directions = tj.latent_directions(latents, recording, hold_others=False)
    results: dict[str, list[Result]] = defaultdict(list)

    def run(method: str, channel: int, sequences: tj.Sequences, **more: float) -> tj.TwoAFC:
        task, seen = lab.draw(sequences, subject)
        doses = {how: dose_at(each.site_of(channel)) for how, each in placements.items()}
        predicted = {how: float(task.delta_auc(dose)[0]) for how, dose in doses.items()}
        results[method].append(stimulate(subject, seen, [channel], predicted | more))
        return task

    for condition in experiment.plan.conditions:
        channel, fitted = condition.contacts[0].channel, {"fitted": condition.prediction.delta_auc}
        seen = subject.view([[folder / n for n in each.images] for each in condition.sequences])
        method = PLAN if condition.role == "planned" else condition.role.replace("-", " ")
        results[method].append(stimulate(subject, seen, [channel], fitted))
        if method != PLAN:
            continue
        (ranked,) = (each for each in experiment.candidates if each.channel == channel)
        task = run(RANKED, channel, ranked.sequences, fitted=ranked.delta_auc)
        if not every_method:
            continue
        row = array.channels.index(channel)
        for count in (2, 4):
            contacts = _most_alike(array, means, row, count)
            results[f"plan, {count} contacts"].append(stimulate(subject, seen, contacts, {}))
        reach = options.span_sd * directions[row]
        longer = tj.Sequences.along(ranked.sequences.latents[:, 3], reach)
        run("ranked, longer steps", channel, longer)
        liked = latents[np.argsort(-means[:, row])[: options.sequences]]
        run("preferred images", channel, tj.Sequences.along(liked - reach / 2, reach / 2))
        for how, placed in placements.items():
            refined = tj.refine_sequences([(task, dose_at(placed.site_of(channel)))])
            run(f"ranked, then gradient ({how})", channel, refined)
    return results


def _most_alike(array: tj.ArrayMap, means: np.ndarray, row: int, count: int) -> list[int]:
    """A channel, and those that respond most like it and keep the spacing of contacts."""
    positions_mm, chosen = np.array(array.positions_mm), []
    likeness = np.ma.corrcoef(np.ma.masked_invalid(means).T)[row]
    for other in np.argsort(-likeness):
        gaps_mm = np.linalg.norm(positions_mm[chosen] - positions_mm[other], axis=-1)
        if (gaps_mm > CONTACT_SPACING_MM - 1e-6).all():
            chosen.append(other)
    return [array.channels[each] for each in chosen[:count]]
