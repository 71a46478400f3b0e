"""From a simulated lab's files to a plan, and on to the rig and back, on the toy networks."""

import csv
import json
import re
import shutil
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.special import ndtr

import topojax as tj
from rigs import make_rig, rig_command
from topojax.cli import lab_runs, runs
from topojax.data.responses import FORMATS
from topojax.data.weights import fingerprint
from topojax.models import files as model_files
from topojax.planning import channels, planner
from topojax.planning.simulated_lab import responses_name, write_lab_files
from topojax.planning.starts import best_starts
from topojax.subject.files import irregular_array
from topojax.tasks import two_afc
from topojax.viz.experiment import write_experiment_report
from topojax_hardware.rig import Rig
from toys import ToyGenerator, ToyModel

SMALL = tj.PlanOptions(sites=2, sequences=3, steps=10, screen=0.01, current_ua=100)


@pytest.fixture(scope="module", autouse=True)
def toy_networks():
    """The commands load the toys in place of the embedded networks."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (lab_runs, runs, model_files):
            patch.setattr(module, "load_model", lambda name: ToyModel(blend=(name == "kin") / 2))
        for module in (lab_runs, runs, two_afc):
            patch.setattr(module, "load_generator", lambda name=None: ToyGenerator())
        patch.setattr(planner, "place", place_once)
        yield


def place_once(activations, sheet, recording, array, known={}, **options):  # noqa: B006
    """Most plans here start from the same placement."""
    inputs = (activations, sheet, recording.means(), recording.channels, options)
    if (key := (fingerprint(inputs), array)) not in known:
        known[key] = tj.place(activations, sheet, recording, array, **options)
    return known[key]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    stimuli = tj.write_stimuli(folder / "stimuli", ToyGenerator(), 300)
    array_key, pose_key, noise_key = jax.random.split(jax.random.key(5), 3)
    traits = {"dead_channels": (7,), "missing_share": 0.02, "lapse_rate": 0.02}
    subject = tj.Subject.sample(pose_key, ToyModel(), irregular_array(array_key), **traits)
    write_lab_files(folder, noise_key, subject, stimuli.images, 2, list(FORMATS), "array.cmp")
    return folder


def plan(lab, out, options=SMALL, responses="responses.npz", models=None, **more):
    recording = more.pop("recording", None) or tj.read_responses(lab / responses)
    stimuli, rig = tj.load_stimuli(lab / "stimuli"), Rig.load(lab / "rig.toml")
    rig = replace(rig, wiring={c: rig.wiring[c] for c in more.pop("wired", rig.wiring)})
    return tj.plan_experiment(
        out, models or ToyModel(), ToyGenerator(), stimuli, recording, rig, options, **more
    )


@pytest.fixture(scope="module")
def experiment(lab):
    return plan(lab, lab / "plan", keep_steps_in=lab / "steps")


def test_the_reference_set_is_what_its_latents_draw(lab):
    stimuli = tj.load_stimuli(lab / "stimuli")
    drawn = np.rint(255 * tj.render(ToyGenerator(), stimuli.latents[[0, 299]]))
    np.testing.assert_array_equal(stimuli.images.take([0, 299]).read(32), drawn)
    with (lab / "stimuli" / "stimuli.csv").open() as file:
        assert tuple(row["stimulus_id"] for row in csv.DictReader(file)) == stimuli.ids


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "ref_00004.png is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:50]), "ref_00004.png is damaged"),
        (lambda path: Image.new("RGB", (8, 8)).save(path), "ref_00004.png is damaged or was"),
    ],
)
def test_a_spoilt_reference_image_is_named(tmp_path, spoil, message):
    tj.write_stimuli(tmp_path, ToyGenerator(), 5)
    spoil(tmp_path / "images" / "ref_00004.png")
    with pytest.raises(tj.InputError, match=message):
        tj.load_stimuli(tmp_path)


def test_a_plan_has_spaced_channels_controls_and_true_predictions(lab, experiment):
    made, subject = tj.Plan.load(lab / "plan" / "plan.json"), subject_of(lab)
    assert made == experiment.plan
    assert [each.role for each in made.conditions] == 2 * [
        "planned", "random-site", "random-sequence"
    ]  # fmt: skip
    places = {each.channel: np.array(each.array_mm) for each in made.electrodes}
    fired = {each.contacts[0].channel for each in made.conditions}
    assert 7 not in fired
    assert min(np.abs(places[a] - places[b]).sum() for a, b in combinations(fired, 2)) > 1.599
    assert sum(each.images_drawn for each in experiment.candidates) <= 0.01 * 96 * 300 * 7
    planned, other_site, other_images = made.conditions[:3]
    assert (other_site.sequences, other_images.contacts) == (planned.sequences, planned.contacts)
    assert other_site.contacts != planned.contacts
    assert planned.prediction.delta_auc > experiment.candidates[0].delta_auc > 0
    for each in made.conditions:
        task = subject.view([[lab / "plan" / name for name in s.images] for s in each.sequences])
        change = subject.p_last(task, {each.contacts[0].channel: (100, 300)}) - subject.p_last(task)
        low, high = each.prediction.delta_auc_interval
        assert low <= each.prediction.delta_auc <= high
        assert np.trapezoid(change.mean((0, 1)), dx=1 / 6) / 0.98 == pytest.approx(
            each.prediction.delta_auc, rel=0.1, abs=0.006
        )


def subject_of(lab):
    return tj.load_subject(lab / "subject.json", ToyModel())


@pytest.mark.parametrize("format", [name for name in FORMATS if name not in ("npz", "npy")])
def test_every_format_gives_the_same_plan(lab, experiment, tmp_path, format):
    again = plan(lab, tmp_path, responses=responses_name(format), keep_steps_in=lab / "steps")
    assert again.plan == experiment.plan


def test_an_interrupted_plan_resumes_to_the_same_plan(lab, experiment, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(channels.refining, "refine_sequences", interrupt)
        plan(lab, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".finished-steps"]
    next(tmp_path.glob("*/activations*")).write_bytes(b"PK cut short")
    monkeypatch.setattr(channels, "rank_sequences", None)  # it must not be needed again
    assert plan(lab, tmp_path).plan == experiment.plan
    assert {path.name for path in tmp_path.iterdir()} == {"images", "plan.json", "summary.json"}
    with pytest.raises(tj.InputError, match="never overwrites"):
        plan(lab, tmp_path)


def test_other_options_reuse_no_stale_step(lab, experiment, tmp_path):
    best = experiment.plan.conditions[0].contacts[0].channel
    options = replace(SMALL, exclude=(best,), current_ua=60.5, steps=0, sites=1)
    kept = plan(lab, tmp_path / "kept", options, keep_steps_in=lab / "steps")
    assert kept.plan == plan(lab, tmp_path / "fresh", options).plan
    contacts = [each.contacts[0] for each in kept.plan.conditions]
    assert {(each.channel == best, each.current_ua) for each in contacts} == {(False, 60)}


def test_noise_gives_no_plan(lab, tmp_path):
    recording = tj.read_responses(lab / "responses.npz")
    once = np.random.default_rng(0).normal(size=(300, 96))
    for responses in (np.tile(once, (2, 1)), np.random.default_rng(1).normal(size=(600, 96))):
        noise = replace(recording, responses=responses, image_index=np.arange(600) % 300)
        with pytest.raises(tj.InputError, match=r"(?i)no match"):
            plan(lab, tmp_path, recording=noise)
    assert not list(tmp_path.glob("[!.]*"))


@pytest.mark.slow
def test_the_whole_way_from_recordings_to_analysis(lab, topojax, tmp_path):
    """Two models plan, for a subject with other weights than either, and constants of its own."""
    shutil.copytree(lab / "stimuli", "stimuli")
    traits = "--spread-gain 1.2 --rate-gain 0.9 --dead 7 --model kin"
    assert topojax(f"simulate --images stimuli --out lab --format nwb {traits}")[0] == 0
    sizes = "--sites 2 --sequences 3 --steps 10 --screen 0.01 --current 100 --robust"
    status, output = topojax(
        f"plan lab/responses.nwb --stimuli stimuli --rig lab/rig.toml --out plan {sizes} "
        "--model embedded --model other --channels 1-96"
    )
    assert (status, "lab/responses.nwb: left out channel 7: constant" in output.out) == (0, True)
    page = (tmp_path / "plan" / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == 7
    ranked = json.loads((tmp_path / "plan" / "summary.json").read_text())["ranked"]
    assert all(f"%</td><td>{each['fitted_r']:.2f}</td></tr>" in page for each in ranked)
    assert ("Turned by" in page, "adds two parts" in page) == (True, True)
    assert topojax("export plan/plan.json --rig lab/rig.toml --out day --trials 2800")[0] == 0
    status, output = topojax("rehearse day --subject lab/subject.json --model kin --out log.csv")
    assert status == 0

    # The planned place, looked up in the map's own text, and then RHX's name for that pin.
    made = tj.Plan.load("plan/plan.json")
    assert made.provenance["read_channels"] == "1-96"
    rows = re.findall(
        r"^(\d)\t(\d)\t([A-C])\t(\d+)", (tmp_path / "lab/array.cmp").read_text(), re.M
    )
    pins = {(int(col), int(row)): f"{bank}-{int(pin) - 1:03}" for col, row, bank, pin in rows}
    places = {each.site_mm: each.array_mm for each in made.electrodes}
    for each in made.conditions:
        place = tuple(round(mm / 0.4) for mm in places[each.contacts[0].site_mm])
        assert f"{each.name}: the simulated stimulator fired {pins[place]}\n" in output.out

    status, output = topojax("analyze log.csv --plan day --json --resamples 400")
    found = json.loads(output.out)
    expected = np.mean([c.prediction.delta_auc for c in made.conditions if c.role == "planned"])
    assert found["delta_auc"] == pytest.approx(expected, rel=0.4)
    assert expected > 0.05


@pytest.mark.slow
def test_the_tutorial_runs_as_written(topojax, tmp_path):
    page = (Path(__file__).parent.parent / "docs" / "tutorial.md").read_text(encoding="utf-8")
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        command, arguments = line.split(" ", 1)
        assert (topojax if command == "topojax" else partial(rig_command, tmp_path))(arguments)[
            0
        ] == 0
    assert json.loads((tmp_path / "results" / "analysis.json").read_text())["delta_auc"] > 0
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    toys = ToyModel(), ToyGenerator()
    exec(code.replace("tj.load_model(), tj.load_generator()", "toys"), {"toys": toys})
    assert tj.Plan.load("plan3/plan.json").conditions[0].contacts[0].channel in range(1, 97)


def test_the_exhaustive_search_over_all_electrodes(lab, tmp_path):
    recording = tj.read_responses(lab / "responses.npz")
    few = recording.image_index < 80
    recording = replace(
        recording,
        responses=recording.responses[few],
        image_index=recording.image_index[few],
        image_count=80,
        image_ids=recording.image_ids[:80],
    )
    options = replace(SMALL, screen=None, all_electrodes=True, steps=0, sites=1, spacing_mm=2.4)
    found = plan(lab, tmp_path, options, recording=recording, wired=range(1, 8))
    assert (
        {each.channel for each in found.candidates} == set(found.survey.eligible) <= set(range(7))
    )
    # Too few channels are wired for a placement, but the others record all the same.
    assert found.survey.left_out[8] == "not wired to the stimulator"
    assert {each.images_drawn for each in found.candidates} == {80 * 6 + 3 * 7}
    first, best = found.plan.conditions[0], found.candidates[0]
    assert first.contacts[0].channel == best.channel
    assert first.prediction.delta_auc == pytest.approx(best.delta_auc, rel=0.05)
    with pytest.raises(tj.InputError, match=r"No usable channel .* is wired"):
        plan(lab, tmp_path / "dead", wired=[7])


def test_predictivity_chooses_among_models_and_reads_a_bare_array(lab, topojax):
    np.save("bare.npy", tj.read_responses(lab / "responses.npz").means().T)
    status, output = topojax(
        f"predictivity bare.npy {lab}/responses.csv --images {lab}/stimuli --json "
        "--model kin --model embedded"
    )
    found = json.loads(output.out)
    assert (status, found["model"], len(found["results"])) == (0, "embedded", 4)
    assert found["median_r"] == pytest.approx(found["results"][1]["median_r"], abs=1e-4)
    assert found["median_r"] > 0.6
    assert "responses.csv: channel 7 is constant" in output.err


def placed_sites(lab, topojax, options=""):
    line = f"place {lab}/responses.mat --images {lab}/stimuli --array {lab}/array.cmp --json"
    found = json.loads(topojax(f"{line} --exclude 1-20 {options}")[1].out)
    return [each["site_mm"] for each in found["electrodes"]]


def test_place_finds_the_subjects_sites(lab, topojax):
    np.testing.assert_allclose(placed_sites(lab, topojax), subject_of(lab).site_mm, atol=0.1)


@pytest.mark.slow
def test_place_then_optimize_on_the_array(lab, topojax):
    sites_mm = placed_sites(lab, topojax, "--out placed")
    shutil.copytree(lab / "stimuli" / "images", "seq", ignore=lambda _, names: sorted(names)[7:])
    rig = (lab / "rig.toml").read_text().replace("array.cmp", f"{lab}/array.cmp")
    with open("rig.toml", "w") as file:  # noqa: PTH123
        file.write(re.sub(r"current_step_ua = \S+", "current_step_ua = 0.2", rig))
    line = "optimize --images seq --grid 4 --steps 20 --rig rig.toml"
    assert topojax(f"{line} --out best --placement placed/placement.json")[0] == 0
    (contact,) = tj.Plan.load("best/plan.json").conditions[0].contacts
    assert contact.channel > 20
    assert contact.site_mm == pytest.approx(sites_mm[contact.channel - 1])
    assert 50 < contact.current_ua <= 255 * 0.2
    assert topojax("export best/plan.json --rig rig.toml --out day")[0] == 0
    other = f"{line} --out other --placement placed/placement.json --model kin"
    assert "is for another model" in topojax(other)[0]
    assert "off the sheet" in topojax(f"{line} --out other --array-at 0.5,5,30,mirrored")[0]


def test_too_many_leds_are_refused_before_any_work(topojax, tmp_path, monkeypatch):
    make_rig(tmp_path, "opto-array")
    monkeypatch.setattr("topojax.planning.study.set_up", None)
    line = "optimize --method opto-excitation --rig rig.toml --array-at 5,5,0 --contacts 2 --out a"
    assert "max_leds = 1" in topojax(line)[0]


def test_a_subjects_lapses_and_side_bias(lab, experiment):
    traits = tj.Traits(lapse_rate=0.2, side_bias_sd=0.5, noise_gain=2)
    subject = replace(subject_of(lab), traits=traits)
    files = [[lab / "plan" / name for name in experiment.plan.conditions[0].sequences[0].images]]
    plain = tj.TwoAFC.from_files(ToyModel(), files)
    evidence = np.asarray(plain.margins / (2 * plain.noise))
    expected = 0.1 + 0.8 * ndtr([evidence - 0.5, evidence + 0.5])
    np.testing.assert_allclose(subject.p_last(subject.view(files)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--current 150", "150, above the limit"),
        ("--current 3", "excites nothing"),
        ("--exclude 97", "Channel 97 is to be excluded"),
        ("--exclude 3,x", "--exclude holds 'x'"),
        ("--sequences 301", "sequences is 301"),
        ("--statistical-power 80", "power is 80"),
        ("--array 8x8", "not both"),
        ("--keep-steps LAB/rig.toml", "rig.toml is a file"),
        ("--jitter-mm 0.3", "Add --robust"),
        ("--min-reliability 0.99", "0 usable channels"),
    ],
)
def test_a_bad_plan_is_refused_before_any_work(lab, topojax, tmp_path, options, message):
    line = f"plan {lab}/responses.npz --stimuli {lab}/stimuli --rig {lab}/rig.toml --out plan"
    assert message in topojax(f"{line} {options}".replace("LAB", str(lab)))[0]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_fit_predicts_a_subject_whose_layout_is_only_partly_the_models(lab, tmp_path):
    brain, stimuli = ToyModel(), tj.load_stimuli(lab / "stimuli")
    places_mm = brain.places_mm[...]
    brain.places_mm[...] = places_mm.at[::2].set((places_mm[::2] + 4) % 10)
    # Two unrelated halves under a field add to 1/√2 of the model's effect, unseen in recordings.
    traits = {"reliability": 0.8, "rate_gain": 2**0.5}
    subject = tj.Subject.sample(jax.random.key(1), brain, tj.load_array("8x8"), **traits)
    clean = subject.clean_responses(brain.view(stimuli.images)["layer4.1"])
    recording = subject.record(jax.random.key(2), clean, image_ids=stimuli.ids)
    effects = {}
    for fitted in (True, False):
        out, options = tmp_path / str(fitted), replace(SMALL, fitted=fitted, own_sites=True)
        found = tj.plan_experiment(
            out, ToyModel(), ToyGenerator(), stimuli, recording, subject.array, options
        )
        assert bool(found.fitted_r) == fitted
        assert found.summary()["placements"][0]["centre_mm"] is None
        effects[fitted] = []
        for each in found.plan.conditions[::3]:
            task = subject.view([[out / name for name in s.images] for s in each.sequences])
            change = subject.p_last(task, {each.contacts[0].channel: (100, 300)})
            truth = np.trapezoid((change - subject.p_last(task)).mean((0, 1)), dx=1 / 6)
            effects[fitted].append([truth, each.prediction.delta_auc])
    (truth, predicted), (by_site, promised) = (np.mean(effects[each], 0) for each in (True, False))
    assert truth > 1.05 * by_site > 0
    assert predicted == pytest.approx(truth, rel=0.15)
    assert promised > 1.2 * by_site
    write_experiment_report(out, found)
    page = (out / "report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("has no pose", "model site alone"))
    assert not any(words in page for words in ("Turned by", "shuffled channels", "Fitted r"))


def test_a_site_that_two_channels_share_names_neither(tmp_path):
    generator, array = ToyGenerator(), tj.load_array("3x3")
    task = tj.TwoAFC(ToyModel(), generator, tj.Sequences.sample(jax.random.key(0), generator, 3))
    site_mm = np.array(array.positions_mm) + 4
    site_mm[7] = site_mm[2]
    with pytest.raises(tj.InputError, match="Channels 3, 8 share the site"):
        tj.write_plan(
            tmp_path, task, tj.Electrical.each(site_mm[2], 50), array=array, site_mm=site_mm
        )


def test_starts_are_the_most_promising_that_are_no_harder_to_match(lab):
    generator, dose = ToyGenerator(), tj.Electrical(np.array([[5.0, 5.0]]), 100)
    ranked, others = (tj.Sequences.sample(jax.random.key(n), generator, n) for n in (4, 24))
    task = tj.TwoAFC(ToyModel(), generator, ranked)
    starts, promise = best_starts((task, dose), ranked, others)
    chosen, pool = (task.with_latents(each.latents) for each in (starts, others))
    assert chosen.sham_accuracy >= task.sham_accuracy
    assert chosen.delta_auc(dose) == pytest.approx(promise, rel=0.2)
    assert promise > max(0, task.delta_auc(dose), pool.delta_auc(dose))
    faint = tj.Sequences.along(others.latents[:, 3], 0.05 * others.latents[:, 0])
    kept, _ = best_starts((task, dose), ranked, faint)
    np.testing.assert_array_equal(np.sort(kept.latents, 0), np.sort(ranked.latents, 0))
