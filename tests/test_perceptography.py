"""DaVinci, the observer and both searches, on tiny networks."""

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import topojax as tj
from perceptography_toys import Likes, ToyClasses, toy_observer, toy_search, toy_studio
from topojax import perceptography as pg
from topojax.perceptography import ahab, asking
from topojax.perceptography.belief import Belief
from topojax.perceptography.history import Tally
from topojax.perceptography.leftovers import evened
from topojax.perceptography.recent import RecentActivity
from topojax.perceptography.records import Day, Picture, Reply, Slot
from topojax.stats import bayesian_logistic
from toys import ToyModel

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def davinci():
    return pg.DaVinci.random(KEY, ToyClasses(), "class3")


def test_davinci_blends_a_layer_over_its_seed(davinci):
    genes = davinci.sample(KEY, 300)
    children = davinci.mutate(KEY, genes)
    for each in (genes, children):
        weights, noise, truncation, opacity = davinci.parts(each)
        np.testing.assert_allclose(weights.sum(1), 1, 1e-5)
        assert weights.min() >= 0 and 0 <= opacity.min() < opacity.max() <= 1
    top = np.asarray(tj.render(ToyClasses(), ToyClasses().latents(weights, noise, truncation)))
    share = opacity[:, None, None, None]
    expected = (1 - share) * davinci.seed_image + share * top
    np.testing.assert_allclose(tj.render(davinci, children), expected, atol=1e-5)
    assert stats.kstest(davinci.size(genes), "uniform").pvalue > 0.01
    for parent, child in zip(davinci.parts(genes), davinci.parts(children), strict=True):
        assert 0 < np.abs(child - parent).mean() < np.abs(parent - parent[::-1]).mean()


@pytest.mark.slow
def test_gradients_recreate_a_target_and_mimic_the_light(davinci):
    target = np.asarray(tj.render(davinci, davinci.sample(KEY, 1)))[0]
    copy = pg.recreate(jax.random.key(1), ToyClasses(), target)
    np.testing.assert_allclose(np.abs(copy.image - target).mean(), copy.error, 1e-3)
    assert copy.error < copy.start_error / 5

    model, light = ToyModel(), tj.OptoExcitation.each([5, 5], 3.0)
    found = pg.direct_perceptogram(KEY, model, davinci, light)
    change = np.diff(model(np.stack([davinci.seed_image, found.image])), axis=0)[0]
    assert found.error < 1 and np.corrcoef(change, light.field_hz(model.sheet)[0])[0, 1] > 0.2


def test_the_logistic_posterior_against_scipy():
    rng = np.random.default_rng(0)
    design, trials = 3 * rng.normal(size=(30, 3)), rng.integers(0, 5, 30)
    yes = rng.binomial(trials, special.expit(design @ [1, -2, 0]))
    found = bayesian_logistic(design, yes, trials)
    best = optimize.minimize(
        lambda w: w @ w / 2 - stats.binom.logpmf(yes, trials, special.expit(design @ w)).sum(),
        np.zeros(3),
    )
    np.testing.assert_allclose(found.mode, best.x, atol=1e-4)


def test_the_belief_predicts_pictures_that_were_never_shown():
    rng = np.random.default_rng(0)
    changes, weights = np.float32(rng.normal(size=(260, 8))), rng.normal(size=8) / 2
    shown = np.full(200, 4)
    alarms, hits = (rng.binomial(4, special.expit(changes[:200] @ weights + b)) for b in (-2, 2))
    belief = Belief.fit(changes[:200], np.eye(8), Tally(shown, alarms, shown, hits))
    guesses = belief.guesses(*belief.draw(rng, 40))
    predicted = guesses.log_odds(changes[200:, None] / belief.typical_change).mean(1)
    assert np.corrcoef(predicted, changes[200:] @ weights)[0, 1] > 0.95
    assert abs(np.mean(predicted - changes[200:] @ weights) + 2) < 0.4


def history_of(pictures, *rounds, **settings):
    """Each round lists (picture, purpose, stimulated, times yes, times no)."""
    days, replies, first = [Day(pictures=(Picture("seed", 0),))], [], 0
    for rows in rounds:
        said = [
            (Slot(picture, 0, lit, purpose), answer)
            for picture, purpose, lit, yes, no in rows
            for answer in [1] * yes + [0] * no
        ]
        replies += [Reply(len(days), i, 1, answer) for i, (_, answer) in enumerate(said)]
        schedule = tuple(range(first, first := first + len(said)))
        new = tuple(pictures) if len(days) == 1 else ()
        days.append(Day(pictures=new, slots=tuple(slot for slot, _ in said), schedule=schedule))
    return pg.History(pg.Settings(**settings), tuple(days), tuple(replies))


@pytest.mark.parametrize(
    ("alarms", "others", "random", "verdict"),
    [(24, 16, 3, "confirmed"), (23, 17, 0, "failed"), (30, 9, 0, "open"), (26, 14, 20, "failed")],
)
def test_a_winner_needs_24_of_40_fresh_alarms_and_to_beat_guessing(alarms, others, random, verdict):
    pictures = [Picture("random", 0)] * 2
    fresh = [(1, "confirm", 0, alarms, others), (2, "dilute", 0, random, 40 - random)]
    history = history_of(pictures, [(1, "search", 0, 50, 0)], [*fresh, (2, "dilute", 1, 38, 2)])
    assert [each.verdict for each in history.confirmations] == [verdict]
    assert history.summary()["trials"] == 50 + alarms + others + 80
    assert history.summary()["confirmed_false_alarm_rate"] == {"confirmed": 0.6}.get(verdict)


@pytest.mark.parametrize(
    ("hits", "misses", "verdict"), [(36, 4, "confirmed"), (11, 29, "void"), (36, 3, "open")]
)
def test_a_subject_that_does_not_detect_the_light_confirms_nothing(hits, misses, verdict):
    rows = [(1, "confirm", 0, 36, 4), (2, "dilute", 0, 10, 30), (2, "dilute", 1, hits, misses)]
    history = history_of([Picture("random", 0)] * 2, rows, rig="rig.toml")
    assert [each.verdict for each in history.confirmations] == [verdict]
    assert history.untested[1] == (verdict == "void")


def test_the_baseline_leaves_out_images_that_were_chosen():
    first = [(1, "search", 0, 3, 0), (2, "search", 0, 0, 12), (2, "search", 1, 5, 0)]
    second = [(1, "search", 0, 30, 0), (2, "dilute", 0, 0, 5), (2, "dilute", 1, 0, 5)]
    history = history_of([Picture("random", 0)] * 2, first, second)
    assert (history.random_rates(), history.random_rates(10)) == ((0.15, 0.5), (0, 0))


def test_a_lopsided_rest_of_a_round_is_balanced_and_diluted():
    rows = [(p, why, lit, 40, 0) for p, why in ((1, "confirm"), (2, "dilute")) for lit in (0, 1)]
    slots, rng = history_of([Picture("random", 0)] * 2, rows).slots, np.random.default_rng(0)
    fair = list(range(0, 160, 3))
    assert evened(rng, slots, fair, 51) == fair[:51]
    for wanted in (list(range(30)), list(range(40, 70)), list(range(25, 55))):
        day = slots.loc[evened(rng, slots, wanted, 2500)]
        assert set(wanted) <= set(day.index)
        assert day.groupby(["picture", "stimulated"]).size().tolist() == [30] * 4
    assert slots.loc[evened(rng, slots, list(range(30)), 21), "stimulated"].mean() == 0.5


def test_ahabs_published_thresholds():
    tally = Tally(*np.transpose([[4, 2, 4, 4], [4, 3, 20, 19], [4, 3, 21, 20], [0, 0, 0, 0]]))
    assert ahab.survivors(tally).tolist() == [2]
    family = [Picture("random", 0), Picture("optimised", 0, parent=1)]
    for parent, child, nominee in [
        ((3, 3), (5, 0), None),
        ((3, 3), (5, 1), 2),
        ((3, 3), (4, 2), None),
    ]:
        rows = [(1, "search", 0, *parent), (2, "search", 0, *child)]
        assert ahab.nominee(history_of(family, rows)) == nominee


@pytest.mark.parametrize("method", ["ahab", "guided"])
def test_a_search_confirms_an_image_that_truly_fools(tmp_path, method):
    store = toy_search(tmp_path / "run", method, seed=1, dilution=0.6, seed_images=2).store
    history = pg.Store(tmp_path / "run").history
    assert history == store.history
    picture = history.winner.picture
    shown = store.images([history.pictures["seed"][picture], picture])
    assert Likes().p_report(shown[:1], shown[1:])[0, 0] > 0.5
    slots = history.slots
    assert (slots.groupby(["round", "picture"])["stimulated"].mean() == 0.5).all()
    diluted = slots.assign(is_random=slots["purpose"] == "dilute").groupby("round")["is_random"]
    assert diluted.mean()[1:].min() == pytest.approx(0.6, abs=0.01)
    assert (slots.query("purpose == 'control'")["frame"] == 2).sum() == 100
    assert history.summary()["trials"] == (slots["round"] <= history.winner.round).sum()
    if method == "ahab":
        assert history.pictures.groupby(["round", "parent"]).size().between(2, 6).all()


class Guesses:
    def p_report(self, frames, shown):
        return np.full((2, len(shown)), 0.6)


@pytest.mark.parametrize("method", ["ahab", "guided"])
@pytest.mark.parametrize("observer", [Likes(gain=0), Guesses()])
def test_nothing_is_confirmed_on_an_observer_who_ignores_the_images(tmp_path, method, observer):
    history = toy_search(tmp_path / "run", method, observer=observer, max_trials=1200).store.history
    assert (history.winner, len(history.searched)) == (None, 1200)
    assert history.confirmations or isinstance(observer, Likes)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"power_mw": 1e40}, "limit of 11"), ({"classes": ("owl",)}, "owl"), ({}, "stopped")],
)
def test_a_simulation_that_fails_leaves_no_folder(tmp_path, monkeypatch, settings, cause):
    def stop(*given, **options):
        raise KeyboardInterrupt("stopped")

    monkeypatch.setattr(asking, "load_generator", lambda source: ToyClasses())
    monkeypatch.setattr(asking, "load_model", lambda source: ToyModel())
    monkeypatch.setattr(pg.Observer, "train", stop)
    with pytest.raises((tj.InputError, KeyboardInterrupt), match=cause):
        pg.simulate(tmp_path / "runs" / "one", pg.Settings(**settings), ToyModel())
    assert not any(tmp_path.iterdir())


def test_a_recent_image_is_not_shown_to_the_model_again():
    images, counts = np.float32(np.random.default_rng(0).random((6, 32, 32, 3))), []

    def model(batch):
        counts.append(len(batch))
        return batch[:, 0, 0]

    see = RecentActivity(model, capacity=4)
    for rows in ([0, 1, 1, 2], [2, 0], [3, 4], [0, 1], [0, 1, 2, 3, 4, 5]):
        np.testing.assert_array_equal(see(images[rows]), images[rows, 0, 0])
    assert counts == [3, 2, 1, 2]


@pytest.mark.slow
def test_the_observer_learns_its_light_from_rewards(tmp_path):
    studio = toy_studio(tmp_path / "run")
    (davinci,) = studio.davincis
    shown = davinci.seed_image[None], tj.render(davinci, davinci.sample(jax.random.key(7), 400))
    observer = toy_observer(studio)
    false_alarms, hits = observer.p_report(*shown).mean(1)
    assert 0.03 < false_alarms < 0.08 and 0.9 < hits < 0.98
    listened_mm = observer.model.sheet.grid(20)[observer.readout.weights.argmax()]
    assert np.linalg.norm(listened_mm - observer.light.site_mm[0]) < 0.6
    assert toy_observer(studio, power_mw=1).p_report(*shown)[1].mean() < hits - 0.05
    assert np.ptp(toy_observer(studio, sees_images=False).p_report(*shown), axis=1).max() < 1e-6


@pytest.mark.slow
def test_the_simulate_command_on_the_real_networks(topojax, tmp_path):
    status, output = topojax("perceptography simulate --out run --round-trials 48 --max-trials 96")
    assert status == 0 and "96 trials in 2 bundles" in output.out
    summary = (tmp_path / "run/summary.json").read_text()
    assert '"trials": 96' in summary and '"confirmed_false_alarm_rate": null' in summary
