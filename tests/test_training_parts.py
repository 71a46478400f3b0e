"""The losses, augmentations, images and config of training, each against a reference."""

import colorsys
import pickle
import zipfile

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, special, stats
from scipy.spatial.distance import pdist

import topojax as tj
from topojax.core.convolution import convolve
from topojax.training import augment
from topojax.training.curves import Curves, read_curves
from topojax.training.losses import Neighbourhoods, contrastive_loss, distillation_loss
from topojax.training.photos import Photos

RNG = np.random.default_rng


def assert_matches(ours, reference, x):
    """In value, and in the gradient along a random direction by central differences."""
    value, gradient = jax.jit(jax.value_and_grad(ours))(x)
    direction = RNG(9).normal(size=x.shape) * (x != 0)
    slope = (reference(x + 1e-6 * direction) - reference(x - 1e-6 * direction)) / 2e-6
    assert np.isfinite(gradient).all()
    np.testing.assert_allclose([value, np.vdot(gradient, direction)], [reference(x), slope], 1e-6)


def test_the_contrastive_loss(float64):
    def reference(x):
        z = x / np.linalg.norm(x, axis=1, keepdims=True)
        weights = np.exp(z @ z.T / 0.1)
        partners = [(i, i + 1 if i % 2 == 0 else i - 1) for i in range(len(x))]
        return np.mean(
            [-np.log(weights[i, j] / np.delete(weights[i], i).sum()) for i, j in partners]
        )

    assert_matches(lambda x: contrastive_loss(x, 0.1), reference, RNG(0).normal(size=(12, 5)))


def test_the_distillation_loss(float64):
    teacher, student = 3 * RNG(0).normal(size=(2, 6, 9))

    def reference(x):
        return 4 * stats.entropy(*(special.softmax(v / 2, 1) for v in (teacher, x)), axis=1).mean()

    assert_matches(lambda x: distillation_loss(x, teacher, 2), reference, student)


def test_the_sampled_spatial_loss_with_dead_units(float64):
    rng = RNG(0)
    positions, maps = rng.uniform(0, 3, (5, 2, 3, 2)), rng.gamma(1, size=(12, 2, 3, 5))
    maps[..., 1] = 0
    members = np.stack([rng.permutation(30)[:14] for _ in range(4)])
    chosen = np.array([[3, 0], [1, 3]])

    def reference(x):
        activity, losses = x.transpose(0, 3, 1, 2).reshape(2, 6, 30), []
        for rows, draws in zip(activity, chosen, strict=True):
            for units in members[draws]:
                with np.errstate(invalid="ignore"):
                    r = np.nan_to_num(np.corrcoef(rows[:, units].T))[np.triu_indices(14, 1)]
                near = 1 / (1 + pdist(positions.reshape(-1, 2)[units]))
                losses.append((1 - stats.pearsonr(r, near)[0]) / 2)
        return np.mean(losses)

    hoods = Neighbourhoods.of(members, positions)
    assert_matches(lambda x: hoods.loss(x, chosen, "relative"), reference, maps)


@pytest.mark.parametrize(("side", "size", "stride"), [(2, 3, 1), (4, 3, 2), (1, 3, 1), (5, 3, 2)])
def test_convolutions_of_small_maps(side, size, stride):
    x, kernel = RNG(0).normal(size=(2, side, side, 3)), RNG(1).normal(size=(size, size, 3, 1))
    expected = ndimage.correlate(x, kernel[None, ..., 0], mode="constant")[:, ::stride, ::stride, 1]
    found = jax.jit(lambda *both: convolve(*both, stride=stride))(x, kernel)
    np.testing.assert_allclose(found[..., 0], expected, atol=1e-5)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2)])
def test_the_gradient_of_a_kernel_is_that_of_xlas_convolution(size, stride, float64):
    x, kernel = RNG(0).normal(size=(90, 7, 6, 2)), RNG(1).normal(size=(size, size, 2, 3))

    def theirs(x, kernel):
        layout, padding = ("NHWC", "HWIO", "NHWC"), [(size // 2,) * 2] * 2
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layout)

    ours, expected = (
        jax.jit(jax.grad(lambda k, f=f: (f(x, k) ** 3).sum()))(kernel)
        for f in (lambda x, k: convolve(x, k, stride=stride), theirs)
    )
    np.testing.assert_allclose(ours, expected, 1e-9)


def test_hue_blur_and_crop_against_peers():
    x = np.float32(RNG(0).random((2, 24, 24, 3)))
    x[0, 0, :3] = [[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 0]]
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in x[0, 0]]
    turned = [colorsys.hsv_to_rgb((h - 0.17) % 1, s, v) for h, s, v in hsv]
    np.testing.assert_allclose(jax.jit(augment.turn_hue)(x, -0.17)[0, 0], turned, atol=1e-5)

    blurred = jax.jit(augment.blur)(x, np.float32([0, 1.5]))
    np.testing.assert_allclose(blurred[0], x[0], atol=1e-6)
    expected = ndimage.gaussian_filter(x[1], 1.5, axes=(0, 1))
    np.testing.assert_allclose(blurred[1, 6:-6, 6:-6], expected[6:-6, 6:-6], atol=1e-5)

    cut = jax.jit(augment.resampling, static_argnums=(2, 3))
    rows, columns = cut(np.float32([0.1, 0.5]), np.float32([0.8, 0.25]), 24, 10)
    box = (12, 2.4, 18, 21.6)
    expected = Image.fromarray(x[0, ..., 0]).resize((10, 10), Image.Resampling.BILINEAR, box)
    np.testing.assert_allclose(np.array(rows) @ x[0, ..., 0] @ np.array(columns).T, expected, 1e-4)


def test_crops_keep_their_shape_in_true_pixels():
    aspects = np.float32(np.exp(RNG(0).uniform(-3, 3, 4000)))
    start, extent = jax.device_get(jax.jit(augment.crop_boxes)(jax.random.key(0), aspects, 0.08))
    shapes = aspects * extent[:, 1] / extent[:, 0]
    assert start.min() >= 0 and (start + extent).max() <= 1 + 1e-6
    np.testing.assert_allclose([shapes.min(), shapes.max()], [3 / 4, 4 / 3], 1e-4)
    areas = extent.prod(1)[np.abs(np.log(aspects)) < 0.2]
    assert 0.08 <= areas.min() < 0.1 and areas.max() > 0.9


def write_photos(root, names):
    for index, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (12, 8), (index, 0, 0)).save(root / name, "PNG")
    return str(root)


@pytest.mark.parametrize(
    ("kept", "left"),
    [
        (["train/n01/a.JPEG", "train/n02/b.JPEG"], ["val/c.JPEG"]),
        (
            ["ILSVRC/Data/CLS-LOC/train/n01/a.JPEG", "ILSVRC/Data/CLS-LOC/train/n02/a.JPEG"],
            ["ILSVRC/Data/CLS-LOC/val/b.JPEG", "ILSVRC/Data/CLS-LOC/test/b.JPEG"],
        ),
        (["Train/0001_man/a.jpg", "Train/train/b.jpg"], ["Test/0001_man/c.jpg", "Val/train/d.jpg"]),
        (["lfw/A_B/A_B_0001.jpg", "lfw/C_D/C_D_0001.jpg"], []),
        (["bus/a.png", "train/a.png"], []),
    ],
)
def test_data_sets_as_they_unpack_give_their_training_images(tmp_path, kept, left):
    photos = Photos.open([write_photos(tmp_path, kept + left)], labelled=True)
    assert list(photos.sets[0].names) == kept
    assert photos.labels.tolist() == [0, 1]


def test_batches_cover_each_epoch_and_resume_in_place(tmp_path):
    first = write_photos(tmp_path / "one", [f"{i % 2}/{i:02}.png" for i in range(10)])
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        for index in (10, 11):
            with archive.open(f"0/{index}.png", "w") as file:
                Image.new("L", (8, 8), index).save(file, "PNG")
    photos = Photos.open([first, str(tmp_path / "two.zip")])
    assert len(photos.classes) == 3
    assert pickle.loads(pickle.dumps(photos.sets[1])).stretched(1, 2)[0].max() == 11

    def order(seed, steps, rows=slice(None)):
        batches = photos.batches(seed, 4, steps, rows, 4, workers=0)
        return np.stack([batch.arrays["pixels"][:, 0, 0, 0] for batch in batches])

    whole = order(0, range(6))
    assert sorted(whole[:3].ravel()) == sorted(whole[3:].ravel()) == list(range(12))
    assert (whole[:3] != whole[3:]).any() and (whole != order(1, range(6))).any()
    np.testing.assert_array_equal(order(0, range(2, 5), slice(2, 4)), whole[2:5, 2:])


def test_an_unreadable_image_is_named_and_replaced_with_its_label(tmp_path):
    photos = Photos.open([write_photos(tmp_path, ["a/0.png", "b/1.png"])])
    (tmp_path / "a/0.png").write_bytes(b"not an image")
    batch = photos.read([0, 1], 4)
    assert "a/0.png" in batch.unreadable[0]
    assert batch.arrays["labels"].tolist() == batch.arrays["pixels"][:, 0, 0, 0].tolist() == [1, 1]
    assert batch.arrays["aspects"].tolist() == [1.5, 1.5]
    (tmp_path / "b/1.png").unlink()
    with pytest.raises(tj.InputError, match="in a row cannot be read"):
        photos.read([0], 4)


def test_unusable_sets_are_refused(tmp_path):
    root = write_photos(tmp_path, ["a/0.png", "b/1.png", "loose.png"])
    with pytest.raises(tj.InputError, match=r"loose\.png lies in its top folder"):
        Photos.open([root], labelled=True)
    with pytest.raises(tj.InputError, match="overlap"):
        Photos.open([root, f"{root}/a"])


def test_the_default_recipe_is_the_papers():
    config = tj.TrainConfig.of(images="imagenet")
    assert (config.batch_size, config.momentum, config.alpha) == (512, 0.9, 0.25)
    assert (config.peak_rate, config.total_steps(512_000)) == (0.6, 200_000)
    assert config.spatial_groups == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("alpah = 1", "unknown field `alpah`"),
        ("alpha = nan", "alpha is nan"),
        ("alpha = 0,25", "is not TOML"),
        ("epochs = 1\nsteps = 2", "Both epochs and steps"),
        ("seeds = [1, 1]", "different ones"),
        ('task = "Distillation"', "needs a teacher"),
        ('batch_size = "512"', "Expected `int`"),
    ],
)
def test_a_wrong_config_names_its_cause(tmp_path, text, cause):
    (tmp_path / "run.toml").write_text(f'images = ["photos"]\n{text}')
    with pytest.raises(tj.InputError, match=cause):
        tj.TrainConfig.load(tmp_path / "run.toml")


def test_curves_forget_the_steps_that_a_resumed_run_takes_again(tmp_path):
    path = tmp_path / "curves.csv"
    for step in (10, 20, 30):
        Curves(path, step).add(step, {"loss": 1 / step})
    with path.open("a") as file:
        file.write("4")  # a row that a kill cut short
    Curves(path, 20).add(30, {"loss": 7})
    assert read_curves(path)["loss"].to_dict() == {10: 0.1, 20: 0.05, 30: 7}
