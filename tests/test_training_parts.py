"""The losses, augmentations, images and config of training, each against a reference."""

import colorsys
import io
import pickle
import signal
import socket
import subprocess
import sys
import types
import zipfile

import jax
import numpy as np
import psutil
import pytest
from PIL import Image
from scipy import ndimage, special, stats
from scipy.spatial.distance import pdist

import topojax as tj
from topojax.training import augment, monitor, workers
from topojax.training.curves import Curves, read_curves
from topojax.training.losses import Neighbourhoods, contrastive_loss, distillation_loss
from topojax.training.photos import Photos
from topojax.training.run_folder import RUN, Run, claimed, continued, seed_folders
from topojax.training.splits import training_split
from toys import ToyModel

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
        (["cats/a.png", "vehicles/train/a.png"], []),
        (["bullet_train/a.png", "test_tube/a.png"], []),
        (["train/n01/a.JPEG", "train/n02/b.JPEG"], ["ILSVRC2012_val_1.JPEG"]),
        (["img_train/n01/a.JPEG", "img_train/n02/b.JPEG"], ["img_val/c.JPEG"]),
        (["faces/a.png", "objects/train/a.png"], ["objects/val/a.png"]),
    ],
)
def test_data_sets_as_they_unpack_give_their_training_images(tmp_path, kept, left):
    photos = Photos.open([write_photos(tmp_path, kept + left)], labelled=True)
    assert list(photos.sets[0].names) == kept
    assert photos.labels.tolist() == [0, 1]


def test_a_set_that_is_half_unpacked_is_refused(tmp_path):
    root = write_photos(tmp_path, ["val/a.JPEG"])
    with pytest.raises(tj.InputError, match="only held-out images"):
        Photos.open([root])
    write_photos(tmp_path, ["train/n00000001/a.JPEG"])
    (tmp_path / "train/n00000001.tar").touch()
    assert len(Photos.open([root])) == 1
    (tmp_path / "train/n00000002.tar").touch()
    with pytest.raises(tj.InputError, match=r"still packed, such as .*n00000002\.tar"):
        Photos.open([root])


def test_splits_among_many_folders_are_not_guessed():
    names = tuple(f"{name}/1.png" for name in ["train", "test", *"abcdef"])
    with pytest.raises(tj.InputError, match="splits or classes"):
        training_split(tj.ImageSet("photos.zip", names, None))


def test_batches_cover_each_epoch_and_resume_in_place(tmp_path):
    first = write_photos(tmp_path / "one", [f"{i % 2}/{i:02}.png" for i in range(10)])
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        for index in (10, 11):
            with archive.open(f"0/{index}.png", "w") as file:
                Image.new("L", (8, 8), index).save(file, "PNG")
    photos = Photos.open([first, str(tmp_path / "two.zip")], labelled=True)
    assert photos.class_count == 3
    assert pickle.loads(pickle.dumps(photos.sets[1])).stretched(1, 2)[0].max() == 11

    def order(seed, steps, rows=slice(None)):
        batches = photos.batches(seed, 4, steps, rows, 4, workers=0)
        return np.stack([batch.arrays["pixels"][:, 0, 0, 0] for batch in batches])

    whole = order(0, range(6))
    assert sorted(whole[:3].ravel()) == sorted(whole[3:].ravel()) == list(range(12))
    assert (whole[:3] != whole[3:]).any() and (whole != order(1, range(6))).any()
    np.testing.assert_array_equal(order(0, range(2, 5), slice(2, 4)), whole[2:5, 2:])


def test_an_unreadable_image_is_named_and_replaced_with_its_label(tmp_path):
    photos = Photos.open([write_photos(tmp_path, ["a/0.png", "b/1.png"])], labelled=True)
    (tmp_path / "a/0.png").write_bytes(b"not an image")
    batch = photos.read([0, 1], 4)
    assert "a/0.png" in batch.unreadable[0]
    assert batch.arrays["labels"].tolist() == batch.arrays["pixels"][:, 0, 0, 0].tolist() == [1, 1]
    assert batch.arrays["aspects"].tolist() == [1.5, 1.5]
    (tmp_path / "b/1.png").unlink()
    with pytest.raises(tj.InputError, match="in a row cannot be read"):
        photos.read([0], 4)


def test_a_damaged_exif_tag_is_an_unreadable_image(tmp_path):
    photos = Photos.open([write_photos(tmp_path, ["0.jpg", "1.jpg"])])
    tags, file = Image.Exif(), io.BytesIO()
    tags.update({0x112: 6, 0x10F: "maker"})
    Image.new("RGB", (8, 8)).save(file, "JPEG", exif=tags)
    # The maker's text now stands under a tag for numbers.
    (tmp_path / "0.jpg").write_bytes(file.getvalue().replace(b"\x01\x0f\0\2", b"\x01\x07\0\2"))
    assert "0.jpg" in photos.read([0], 4).unreadable[0]


def test_a_lost_set_stops_the_run_once(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "UNREADABLE_COUNT", 2)
    watching = monitor.Monitor(tmp_path, None, 4, 100)
    watching.note_unreadable(["a", "b", "a"])
    with pytest.raises(tj.InputError, match="3 images cannot be read"):
        watching.note_unreadable(["c"])
    monitor.Monitor(tmp_path, None, 4, 100).note_unreadable(["a", "b", "c", "d"])
    assert (tmp_path / "unreadable.txt").read_text().split() == list("abcd")


def test_no_more_workers_start_than_shared_memory_holds(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(workers, "on_cpu", lambda: False)
    monkeypatch.setattr(workers, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=64e6))  # Docker's
    assert workers.worker_count(None, [], 512 * 320**2 * 3) == 0
    assert "may have to wait" in caplog.text
    assert workers.worker_count(1, [], 10**6) == 1
    with pytest.raises(tj.InputError, match="for 0 processes that decode images, not for 8"):
        workers.worker_count(8, [], 512 * 320**2 * 3)


def test_unusable_sets_are_refused(tmp_path):
    root = write_photos(tmp_path, ["a/0.png", "b/1.png", "loose.png"])
    with pytest.raises(tj.InputError, match=r"loose\.png is in no class's folder"):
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
        ("steps = 1.5", "Expected `int"),
        ('weights = ""', "empty path"),
        ("[training]\nalpha = 1", r"has a table \[training\]"),
        ("Alpha = 1\nalpha = 2", "two spellings"),
        ("cls = 1", "unknown field `cls`"),
    ],
)
def test_a_wrong_config_names_its_cause(tmp_path, text, cause):
    (tmp_path / "run.toml").write_text(f'images = ["photos"]\n{text}')
    with pytest.raises(tj.InputError, match=cause):
        tj.TrainConfig.load(tmp_path / "run.toml")


def test_a_config_may_be_spelled_as_the_options_are(tmp_path):
    (tmp_path / "run.toml").write_text('Images = "a"\nbatch-size = 64\nsteps = 1e5\nseeds = "0-2"')
    expected = tj.TrainConfig(images=("a",), batch_size=64, steps=100_000, seeds=(0, 1, 2))
    assert tj.TrainConfig.load(tmp_path / "run.toml") == expected


def claim(folder, retune=False, hashes=None, **settings):
    config = tj.TrainConfig.of(images="photos", **settings)
    run = Run(config=config, steps=9, image_counts=(9,), hashes=hashes or {})
    with claimed(
        folder / RUN, run, "tdann.safetensors", lambda old: continued(folder, run, retune, old)
    ):
        return (folder / RUN).read_text()


def test_a_folder_holds_its_run_from_the_first_checkpoint_on(tmp_path):
    claim(tmp_path)
    (tmp_path / "checkpoints/1.orbax-checkpoint-tmp").mkdir(parents=True)
    assert '"batch_size": 8' in claim(tmp_path, batch_size=8)
    claim(tmp_path, learning_rate=0.5)
    (tmp_path / "checkpoints/1").mkdir()
    for settings, message in (
        ({"alpha": 1, "retune": True}, "alpha = 0.25, not 1.0. Give that again"),
        ({"learning_rate": 0.1}, "Add --retune"),
        ({"learning_rate": 0.5, "hashes": {"images": "a"}}, "with other images"),
    ):
        with pytest.raises(tj.InputError, match=message):
            claim(tmp_path, **settings)
    record = claim(tmp_path, learning_rate=0.1, retune=True, workers=2)
    assert '"learning_rate": 0.5' in record.partition("retuned_from")[2]

    (tmp_path / "tdann.safetensors").touch()
    with pytest.raises(tj.InputError, match="It has finished"):
        claim(tmp_path, learning_rate=0.2, retune=True)
    assert claim(tmp_path, learning_rate=0.1) == record


@pytest.mark.parametrize("name", [RUN, "tdann.safetensors"])
def test_another_programs_files_are_kept(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(tj.InputError, match=r"not empty|not a valid training run"):
        claim(tmp_path)
    assert (tmp_path / name).read_text() == "{}"


def test_no_seed_is_trained_twice_in_one_folder(tmp_path):
    assert seed_folders(tmp_path, [3]) == [tmp_path]
    claim(tmp_path / "seed-0")
    assert seed_folders(tmp_path, [3]) == [tmp_path / "seed-3"]
    with pytest.raises(tj.InputError, match="holds the run of one seed"):
        seed_folders(tmp_path / "seed-0", [0, 1])


def test_a_coordinator_needs_a_port(topojax):
    assert "Give HOST:PORT" in topojax("train photos --out run --coordinator localhost")[0]


def script(text, *arguments):
    command = [sys.executable, "-uc", text, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


JOINING = """
import sys
from topojax.core.devices import *
rank = int(sys.argv[2])
join_processes(sys.argv[1], 2, rank)
try:
    with all_or_none():
        assert rank, "refused"
except Exception as error:
    print("said", error)
try:
    require_alike({"alpha": 1, "images": rank})
except InputError as error:
    print("said", error)
input()
"""


@pytest.mark.slow
def test_processes_refuse_together_and_can_be_stopped():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    pair = [script(JOINING, f"127.0.0.1:{port}", rank) for rank in range(2)]
    try:
        for process, first in zip(pair, ("refused", "Process 0 has stopped"), strict=True):
            lines = (line for line in process.stdout if "said" in line)
            assert first in next(lines) and "differ in their images" in next(lines)
        sockets = psutil.Process(pair[0].pid).net_connections()
        (bound,) = {s.laddr.ip for s in sockets if (s.status, s.laddr.port) == ("LISTEN", port)}
        assert bound.endswith("127.0.0.1")
        pair[1].terminate()
        assert pair[1].wait(30) == -signal.SIGTERM
    finally:
        for process in pair:
            process.kill()


DECODING = """
import sys
from topojax.training.photos import Photos
batches = Photos.open([sys.argv[1]]).batches(0, 2, range(99), slice(None), 4, workers=1)
print(next(batches).arrays["pixels"][:, 0, 0, 0].sum())
input()
"""


@pytest.mark.slow
def test_workers_end_with_a_run_that_is_killed(tmp_path):
    process = script(DECODING, write_photos(tmp_path, ["a.png", "é.png"]))
    assert process.stdout.readline() == "1\n"
    assert psutil.Process(process.pid).children()
    process.kill()
    process.communicate(timeout=60)  # its output closes only once no worker holds it


def test_curves_forget_the_steps_that_a_resumed_run_takes_again(tmp_path):
    path = tmp_path / "curves.csv"
    for step in (10, 20, 30):
        Curves(path, step).add(step, {"loss": 1 / step})
    with path.open("a") as file:
        file.write("4")  # a row that a kill cut short
    Curves(path, 20).add(30, {"loss": 7})
    assert read_curves(path)["loss"].to_dict() == {10: 0.1, 20: 0.05, 30: 7}
    path.write_text(path.read_text().replace(",", ";"))
    with pytest.raises(tj.InputError, match="was changed"):
        Curves(path, 20)


def test_the_linear_probe_tells_separable_classes_apart(tmp_path):
    rng = RNG(0)
    for part, swapped in (("fit", False), ("test", False), ("swapped", True)):
        for index in range(12):
            pixels = rng.integers(0, 100, (32, 32, 3), np.uint8)
            pixels[..., index % 2] += 150
            (folder := tmp_path / part / str((index + swapped) % 2)).mkdir(
                exist_ok=True, parents=True
            )
            Image.fromarray(pixels).save(folder / f"{index}.png")
    fit_on, test_on, swapped = (tj.open_images(tmp_path / n) for n in ("fit", "test", "swapped"))
    assert tj.linear_probe(ToyModel(), fit_on, test_on).all()
    assert not tj.linear_probe(ToyModel(), fit_on, swapped).any()
