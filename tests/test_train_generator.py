import shutil
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file

import topojax as tj
from topojax.data.categories import class_of_each
from topojax.data.weights import EMBEDDED, fingerprint
from topojax.generators.embedded import FILE_NAME, save_generator
from topojax.training.curves import CURVES, read_curves
from topojax.training.generator import run
from topojax.training.generator.latents import class_gaussians, principal_latents
from topojax.training.generator.options import GeneratorOptions
from topojax.training.generator.photos import read_photos
from topojax.training.generator.step import reconstruction_loss, schedule, train_step


def photo_set(folder, **counts):
    """Wide photos of smooth noise."""
    rng = np.random.default_rng(0)
    for name, count in counts.items():
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = rng.integers(0, 100, (4, 12, 3), np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{index}.png")
    return tj.open_images(folder)


@pytest.mark.parametrize(("count", "size"), [(300, 12), (9, 12)])
def test_latents_are_half_whitened_principal_components(count, size):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(count, 200)) * 0.95 ** np.arange(200)
    parts = [
        np.float16(3 + causes @ rng.normal(size=(200, n)) * k) for n, k in [(40, 9), (1100, 1)]
    ]
    centred = [np.float64(part) - np.float64(part).mean(0) for part in parts]
    joined = np.hstack([k * x / np.linalg.norm(x) for k, x in zip((0.5, 1), centred, strict=True)])
    scores, lengths, _ = np.linalg.svd(joined, full_matrices=False)
    expected, rank = np.zeros((count, size)), min(size, count - 1)
    expected[:, :rank] = (scores * lengths**0.5)[:, :rank]
    latents = principal_latents(rng, parts, (0.5, 1), size)
    signs = np.sign((latents * expected).sum(0))
    np.testing.assert_allclose(latents, signs * expected / expected.std(), atol=1e-3)


def test_the_features_are_never_copied_whole():
    rng = np.random.default_rng(0)
    part = np.tile(np.float16(rng.normal(size=(40, 1000))), 60)
    tracemalloc.start()
    principal_latents(rng, [part], [1], 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < part.nbytes / 2


def test_photos_that_are_all_alike_are_refused():
    with pytest.raises(tj.InputError, match="do not vary"):
        principal_latents(np.random.default_rng(0), [np.ones((4, 5))], [1])


@given(st.lists(st.integers(1, 60), min_size=1, max_size=3))
def test_class_gaussians_keep_the_32_main_axes_of_each_class(counts):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(range(len(counts)), counts))
    latents = np.float32(
        labels[:, None] + rng.normal(size=(len(labels), 40)) * 0.9 ** np.arange(40)
    )
    for label, (mean, axes) in enumerate(zip(*class_gaussians(latents, labels), strict=True)):
        members = np.float64(latents[labels == label])
        centred = members - members.mean(0)
        directions, variance, _ = np.linalg.svd(centred.T @ centred / len(members))
        expected = directions[:, :32] * variance[:32] @ directions[:, :32].T
        np.testing.assert_allclose(mean, members.mean(0), atol=1e-5)
        np.testing.assert_allclose(axes.T @ axes, expected, atol=1e-5)


def test_classes_are_drawn_by_the_root_of_their_size_and_by_favour(tmp_path):
    images = photo_set(tmp_path, cat=9, clutter=2, dog=4, face=1)
    photos = read_photos(images, GeneratorOptions(left_out=["clutter"], favoured=["face"]))
    assert photos.classes == ("cat", "dog", "face")
    assert np.bincount(photos.labels).tolist() == [18, 8, 2]
    np.testing.assert_allclose(np.bincount(photos.labels, photos.odds), [3 / 7, 2 / 7, 2 / 7], 1e-6)
    assert photos.pixels.shape == (14, 128, 128, 3)
    assert np.mean(photos.pixels == 128) < 0.01  # no grey bars


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("cat/1 dog/1", "cat dog"),
        ("all/cat/1 all/cats/1", "cat cats"),
        ("all/cat/1 all/cat/2", "cat cat"),
        ("cat/images/1 dog/images/1", "cat/images dog/images"),
    ],
)
def test_a_class_is_a_folder_wherever_it_lies(names, expected):
    assert class_of_each(tj.ImageSet("photos", tuple(names.split()), None)) == expected.split()


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ({"": 2}, {}, r"0\.png is in no class's folder"),
        ({"": 1, "cat": 2}, {}, r"0\.png is in no class's folder"),
        ({"cat, tabby": 2}, {}, "'cat, tabby' has a comma"),
        ({"cat": 2}, {"favoured": ["Cat"]}, "Unknown class 'Cat'. Choose from cat"),
        ({"cat": 2}, {"left_out": ["cat"]}, "0 photos to train on"),
        ({"cat": 2}, {"left_out": "cat"}, "a list of class names"),
        ({"cat": 2}, {"batch": 1}, "batch is 1"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(model, tmp_path, counts, options, message):
    photos, out = photo_set(tmp_path / "photos", **counts), tmp_path / "out"
    with pytest.raises(tj.InputError, match=message):
        run.train_generator(jax.random.key(0), photos, model, out, GeneratorOptions(**options))
    assert not out.exists()


@pytest.mark.parametrize("name", [FILE_NAME, CURVES])
def test_another_run_is_not_overwritten(model, tmp_path, name):
    photos = photo_set(tmp_path / "photos", cat=2)
    (tmp_path / name).write_text("theirs")
    with pytest.raises(tj.InputError, match=r"finished generator|is not empty"):
        run.train_generator(jax.random.key(0), photos, model, tmp_path)
    assert (tmp_path / name).read_text() == "theirs"


def test_a_run_with_a_checkpoint_resumes_only_as_it_began(model, tmp_path, monkeypatch):
    photos, out = photo_set(tmp_path / "photos", cat=2), tmp_path / "out"

    def stops_after_a_checkpoint(*_):
        (out / run.CHECKPOINTS / "1").mkdir(parents=True, exist_ok=True)
        raise InterruptedError

    monkeypatch.setattr(run, "_train", stops_after_a_checkpoint)
    for batch, error in ((2, InterruptedError), (3, tj.InputError), (2, InterruptedError)):
        with pytest.raises(error, match=r"^$|batch = 2, not 3"):
            run.train_generator(
                jax.random.key(0), photos, model, out, GeneratorOptions(batch=batch)
            )


def test_the_schedule_warms_up_holds_and_decays():
    rate, realism = jax.jit(schedule)(np.array([0, 199, 1500, 3750, 7500, 9999]), 10_000)
    np.testing.assert_allclose(rate, [5e-6, 1e-3, 1e-3, 1e-3, 4e-4, 5e-5], 1e-5)
    np.testing.assert_allclose(realism, [0, 0, 0.3, 0.8, 0.8, 0.8], 1e-5)


def test_reconstruction_compares_directions_and_pixels_in_the_first_half():
    real = [np.float32([[30, 0], [1, 2]]), np.float32([[0, 0], [0, 0]])]
    fake = [np.float32([[0, 50], [9, 1]]), np.float32([[0.5, -1], [1, 1]])]
    assert jax.jit(reconstruction_loss)(fake, real) == pytest.approx(2 + 4 * 0.75, abs=1e-4)


def test_a_saved_generator_loads_as_it_was(generator, tmp_path):
    changed = jax.tree.map(lambda weights: np.asarray(weights) / 3, generator)
    save_generator(changed, tmp_path)
    loaded = tj.load_generator(tmp_path)
    assert (loaded.classes, fingerprint(loaded)) == (generator.classes, fingerprint(changed))
    with pytest.raises(tj.InputError, match="never overwrites"):
        save_generator(generator, tmp_path)
    changed.classes = ("cat, tabby", *changed.classes[1:])
    with pytest.raises(tj.InputError, match="has a comma"):
        save_generator(changed, tmp_path / "comma")


def test_half_precision_gives_the_embedded_tensors_again(generator, tmp_path):
    save_generator(generator, tmp_path, np.float16)
    saved, embedded = load_file(tmp_path / FILE_NAME), load_file(EMBEDDED / FILE_NAME)
    assert saved.keys() == embedded.keys()
    assert all(saved[key].tobytes() == embedded[key].tobytes() for key in embedded)


@pytest.mark.slow
def test_bfloat16_activations_give_nearly_the_same_image(generator):
    latents = generator.sample(jax.random.key(0), 1)
    exact, rough = jax.jit(lambda g: (g(latents), g(latents, jnp.bfloat16)))(generator)
    assert rough.dtype == jnp.float32
    assert 1e-5 < np.abs(rough - exact).mean() < 0.01


@pytest.mark.slow
def test_a_run_that_a_bad_loss_stopped_resumes_to_the_same_weights(model, tmp_path, monkeypatch):
    photos, out = photo_set(tmp_path / "photos", cat=2, dog=1), tmp_path / "out"
    states = []

    def train(**changes):
        options = GeneratorOptions(**{"steps": 2, "batch": 2, "checkpoint_every": 1} | changes)
        run.train_generator(jax.random.key(0), photos, model, out, options)

    def fails_at_the_second_step(state, *fixed):
        after, losses = train_step(state, *fixed)
        states.append((state, after))
        return after, losses | ({"critics": np.nan} if len(states) == 2 else {})

    monkeypatch.setattr(run, "train_step", fails_at_the_second_step)
    with pytest.raises(tj.InputError, match="not finite by step 2"):
        train()
    assert [entry.name for entry in (out / run.CHECKPOINTS).iterdir()] == ["1"]
    assert not (out / FILE_NAME).exists()
    with pytest.raises(tj.InputError, match="a run with steps = 2, not 3"):
        train(steps=3)
    train()

    (first, _), (_, unbroken), (_, resumed) = states
    assert fingerprint(resumed) == fingerprint(unbroken)
    curves = read_curves(out / CURVES)
    assert curves.index.tolist() == [1, 2]
    assert np.isfinite(curves.to_numpy()).all()

    def moved(before, after):
        leaves = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
        return [not np.array_equal(*pair) for pair in leaves]

    assert all(moved(first.generator.block, resumed.generator.block))
    assert all(moved(first.critics.each, resumed.critics.each))
    assert not any(moved(first.critics.mixer, resumed.critics.mixer))
    assert np.array_equal(first.generator.class_axes[...], resumed.generator.class_axes[...])
    saved = tj.load_generator(out)
    assert saved.classes == ("cat", "dog")
    assert not any(moved(saved, jax.tree.map(np.float16, resumed.average)))
    with Image.open(out / run.SAMPLES) as sheet:
        assert sheet.size == (2 * 4 * 128, 128 + 16)
    shutil.rmtree(out)  # the checkpoints are large
