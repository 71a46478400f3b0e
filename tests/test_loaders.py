"""Run this file with PyTorch installed to write its files in tests/stored again."""

import argparse
import collections
import json
import os
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from scipy.signal import correlate

import topojax as tj
from topojax.data import torch_files
from topojax.data.weights import EMBEDDED, WeightFile, fingerprint
from topojax.models.released import load_released, released_neighbourhoods, released_positions
from topojax.models.resnet import LAYERS
from topojax.models.vgg import load_vgg16
from topojax.training.neighbourhood_files import load_neighbourhoods

STORED = Path(__file__).parent / "stored"
FORMATS = {"zip": True, "stream": False}
MEAN, SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HUMAN = dict(zip(LAYERS, (0.6, 0.6, 36.75 / 24.5, 36.75 / 24.5, 35 / 20, 1.4, 7, 7), strict=True))
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
RAMP = np.linspace(0.001, 0.01, 1100).astype(np.float16)


def released_layout(trunk):
    """As VISSL saves a TDANN: the trunk, second names for parts of it, heads, and the rest."""
    aliases = {
        f"_feature_blocks.{key.replace('layer1.0', 'layer1_0')}": value
        for key, value in trunk.items()
        if key.startswith(("conv1", "layer1.0.conv"))
    }
    named = collections.OrderedDict((f"base_model.{key}", value) for key, value in trunk.items())
    model = {"trunk": named | aliases, "heads": {"0.clf.0.bias": trunk["bn1.bias"]}}
    state = {"train": True, "base_model": {"model": model}, "meters": [], "phase_idx": np.int64(9)}
    return {"phase_idx": 199, "classy_state_dict": state, "type": "consolidated"}


def write_stored():
    import torch

    grid = torch.tensor(GRID)
    tagged = grid.clone()
    tagged.note = "an attribute"
    # The stream format copies in the source of a module's class, so this one has none.
    net = globals()["Net"] = type("Net", (torch.nn.Module,), {})
    module = net()
    module.child = net()
    module.child.weight = torch.nn.Parameter(grid[1])
    module.register_buffer("count", torch.tensor(7))
    contents = {
        "views": [grid, grid.T, grid[1:, ::2], grid[2, :1].expand(2, 3), grid[:0]],
        "half": grid.half(),
        "bfloat": grid.bfloat16(),
        "double": grid.double(),
        "complex": grid[0].to(torch.complex64),
        "tagged": tagged,
        "module": module,
        "numpy": {"array": np.asfortranarray(GRID), "scalar": np.float64(0.5)},
        "config": argparse.Namespace(
            device=torch.device("cpu"), kinds={torch.half}, at=np.array([{}])
        ),
    }
    for name, zipped in FORMATS.items():
        torch.save(contents, STORED / f"{name}.pt", _use_new_zipfile_serialization=zipped)
    # Overlapping views of one short storage keep a whole ResNet-18 small.
    ramp, shapes = torch.tensor(RAMP), load_file(EMBEDDED / "tdann.safetensors")
    trunk = {k: ramp.as_strided(v.shape, (1,) * v.ndim) for k, v in shapes.items() if "fc" not in k}
    torch.save(released_layout(trunk), STORED / "released.torch")


@pytest.fixture(scope="module")
def weights():
    return load_file(EMBEDDED / "tdann.safetensors")


@pytest.fixture(scope="module")
def positions():
    return {k: np.float32(v) for k, v in load_file(EMBEDDED / "positions.safetensors").items()}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A hub of local folders, in place of the real one. Returns the list of its requests."""
    asked = []

    def download(name, file):
        asked.append(file)
        return (tmp_path / "hub" / name / file).resolve(strict=True)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.chdir(tmp_path)
    return asked


def prefixed(prefix, tensors):
    return {prefix + key: value for key, value in tensors.items()}


def saved(tensors, folder):
    save_file(tensors, folder / "weights.safetensors")
    return folder / "weights.safetensors"


class LayerPositions:
    def __init__(self, **fields):
        vars(self).update(fields)


def write_positions(folder, positions, protocol=None, **changes):
    folder.mkdir(exist_ok=True)
    for layer, values in positions.items():
        fields = {
            "name": layer,
            "dims": tuple(np.int64(size) for size in values.shape[:3]),
            "coordinates": np.float64(values).reshape(-1, 2),
            "neighborhood_indices": np.arange(60).reshape(2, 30) * values[0, ..., 0].size,
            "neighborhood_width": np.float64(1),
        } | changes
        if protocol is None:
            np.savez(folder / f"{layer}.npz", **fields)
        else:
            (folder / f"{layer}.pkl").write_bytes(pickle.dumps(LayerPositions(**fields), protocol))
    return folder


@pytest.mark.parametrize("form", FORMATS)
def test_what_pytorch_wrote_is_read(form):
    views = [GRID, GRID.T, GRID[1:, ::2], np.full((2, 3), 12), GRID[:0]]
    expected = {f"views.{index}": view for index, view in enumerate(views)}
    expected |= dict.fromkeys(["half", "bfloat", "double", "tagged", "numpy.array"], GRID)
    expected |= {"module.child.weight": GRID[1], "module.count": 7, "numpy.scalar": 0.5}
    expected["complex"] = GRID[0]
    found = torch_files.read_checkpoint(STORED / f"{form}.pt")
    assert set(found) == set(expected)
    for key, values in expected.items():
        assert found[key].shape == np.shape(values)
        np.testing.assert_array_equal(found[key].read(), values, key)
    file = WeightFile(STORED / f"{form}.pt", "unused")
    assert ("bfloat" in file, "config" in file, file.keys) == (True, False, list(found))
    np.testing.assert_array_equal(file.tensor("bfloat", (4, 6)), GRID, strict=True)


@pytest.mark.parametrize("form", FORMATS)
@given(place=st.floats(0, 0.999), byte=st.integers(0, 255))
def test_damage_is_never_a_traceback(tmp_path_factory, form, place, byte):
    path = tmp_path_factory.mktemp("damage") / "model.pt"
    data = (STORED / f"{form}.pt").read_bytes()
    at = int(place * len(data))
    path.write_bytes(data[:at])
    with pytest.raises(tj.InputError, match=r"model\.pt is damaged"):
        WeightFile(path, "unused")
    path.write_bytes(data[:at] + bytes([byte]) + data[at + 1 :])
    try:
        file = WeightFile(path, "unused")
        assert file.tensor("half", "4, 6").dtype == np.float32
    except tj.InputError as error:
        assert "model.pt" in str(error)


def test_a_tensor_cannot_reach_past_its_storage(tmp_path):
    with zipfile.ZipFile(STORED / "zip.pt") as old, zipfile.ZipFile(tmp_path / "a.pt", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name)[:-4] if name.endswith("data/0") else old.read(name))
    file = WeightFile(tmp_path / "a.pt", "unused")
    np.testing.assert_array_equal(file.tensor("views.2", (3, 3)), GRID[1:, ::2])
    with pytest.raises(tj.InputError, match="outside its storage"):
        file.tensor("views.1", (6, 4))


@pytest.mark.parametrize(("limit", "text"), [("MAX_BYTES", "GB, over"), ("MAX_ENTRIES", "over 9 ")])
def test_the_limits_hold(monkeypatch, limit, text):
    monkeypatch.setattr(torch_files, limit, 9)
    with pytest.raises(tj.InputError, match=text):
        WeightFile(STORED / "zip.pt", "unused")


def test_no_code_from_a_file_is_run(tmp_path):
    marker = tmp_path / "made"

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    data = pickle.dumps({"extra": MakesAFolder(), "weight": GRID}, 2)
    headers = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
    (tmp_path / "stream.pt").write_bytes(headers + data + pickle.dumps([], 2))
    with zipfile.ZipFile(tmp_path / "zip.pt", "w") as archive:
        archive.writestr("archive/data.pkl", data)
    for form in FORMATS:
        assert WeightFile(tmp_path / f"{form}.pt", "unused").keys == ["weight"]
    for protocol, text in [(4, "Give a regular array"), (None, "Object arrays cannot")]:
        folder = tmp_path / str(protocol)
        write_positions(
            folder, {"layer1.0": np.ones((64, 56, 56, 2))}, protocol, coordinates=MakesAFolder()
        )
        with pytest.raises(tj.InputError, match=text):
            load_released(STORED / "released.torch", folder)
    assert not marker.exists()
    pickle.loads(data)  # the same bytes do act on a plain reader
    assert marker.exists()


def test_other_files_are_named_for_what_they_are(tmp_path):
    (tmp_path / "pointer.pth").write_text("version https://git-lfs.github.com/spec/v1\n")
    np.savez(tmp_path / "arrays.npz", GRID)
    with tarfile.open(tmp_path / "old.pth", "w") as archive:
        archive.add(tmp_path / "pointer.pth", "storages")
    texts = {"pointer.pth": "git-lfs", "arrays.npz": "is a zip, but", "old.pth": "tar archive"}
    for name, text in texts.items():
        with pytest.raises(tj.InputError, match=text):
            tj.load_resnet(tmp_path / name)


def test_a_network_is_found_under_other_names(weights, tmp_path):
    def numbered(key):
        first, rest = key.split(".", 1)
        children = ["conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4"]
        return f"backbone.{children.index(first)}.{rest}"

    twice = prefixed("state_dict.module.", weights)
    twice |= {numbered(key): value for key, value in weights.items() if "fc" not in key}
    trunk = tj.load_resnet(f"{saved(twice, tmp_path)}::backbone")
    classifier = tj.load_classifier(tmp_path / "weights.safetensors")
    assert fingerprint((trunk.stem, trunk.blocks)) == fingerprint(
        (classifier.stem, classifier.blocks)
    )
    np.testing.assert_array_equal(classifier.fc.kernel[...], weights["fc.weight"].T)
    np.testing.assert_array_equal(
        trunk.blocks[7].second.norm.var[...], weights["layer4.1.bn2.running_var"]
    )


def test_two_networks_are_named(weights, tmp_path):
    norms = {key: value for key, value in weights.items() if key.startswith(("bn", "layer1.0"))}
    other = norms | {"bn1.running_var": 2 * norms["bn1.running_var"]}
    path = saved(prefixed("query.", norms) | prefixed("key.", other), tmp_path)
    with pytest.raises(tj.InputError, match=r"networks that differ.*::key, .*::query"):
        tj.load_resnet(path)
    with pytest.raises(tj.InputError, match=r"no network named 'queue'.*::key, .*::query"):
        tj.load_resnet(f"{path}::queue")
    with pytest.raises(tj.InputError, match="no last layer"):
        tj.load_classifier(f"{path}::key")


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("layer1.2.conv1.weight", "also has layer1.2"),  # ResNet-34
        ("conv1.0.weight", "also has conv1.0"),  # resnet18d
        ("layer1.0.se.fc1.weight", "also has layer1.0.se"),
        ("conv1.bias", "also has conv1.bias"),
        ("conv1.weight", r"shape \(64, 3, 3, 3\), not \(64, 3, 7, 7\)"),  # for CIFAR
    ],
)
def test_other_architectures_are_refused(weights, tmp_path, key, text):
    with pytest.raises(tj.InputError, match=f"not a plain ResNet-18: .*{text}"):
        tj.load_resnet(saved(weights | {key: np.ones((64, 3, 3, 3), np.float32)}, tmp_path))


def test_mistyped_paths_stay_off_the_network(hub):
    for load in (tj.load_model, tj.load_generator, tj.load_decoder):
        with pytest.raises(tj.InputError, match=r"There is no .*runs/model"):
            load("runs/model")
    with pytest.raises(tj.InputError, match="topojax layout"):
        tj.load_model("timm/resnet18.tv_in1k")
    with pytest.raises(tj.InputError, match="topojax convert"):
        tj.load_model(STORED / "released.torch")
    Path("runs").mkdir()
    for source in ("runs/model", "saved/best.PTH", "./saved/model", Path("saved/model")):
        with pytest.raises(tj.InputError, match=r"no file or folder.*hub name"):
            tj.load_resnet(source)
    assert hub == []
    with pytest.raises(tj.InputError, match=r"no file or folder rnus/model, and the Hugging Face"):
        tj.load_resnet("rnus/model")


def test_a_hub_model_must_be_ours_by_its_config(hub, weights):
    folder = Path("hub/lab/net")
    folder.mkdir(parents=True)
    shutil.copy(EMBEDDED / "tdann.safetensors", folder / "model.safetensors")

    def load(source, architecture="resnet18", **pixels):
        config = {"architecture": architecture, "pretrained_cfg": pixels}
        (folder / "config.json").write_text(json.dumps(config))
        return tj.load_resnet(source)

    for source in ("lab/net", folder):
        with pytest.raises(tj.InputError, match=r"SD \(0.5, 0.5, 0.5\)"):
            load(source, mean=MEAN, std=[0.5] * 3)
    with pytest.raises(tj.InputError, match="is a resnetblur18"):
        load("lab/net", "resnetblur18", mean=MEAN, std=SD)
    with pytest.raises(tj.InputError, match="scaling is unknown"):
        load("lab/net")
    assert "model.safetensors" not in hub
    trunk = load("lab/net", mean=MEAN, std=SD)
    np.testing.assert_array_equal(trunk.stem.norm.bias[...], weights["bn1.bias"])


def test_a_released_model_keeps_its_weights_and_its_order_of_units(positions, tmp_path):
    model = load_released(STORED / "released.torch", write_positions(tmp_path, positions))
    ramp_at = np.indices((3, 3, 128, 256)).sum(0)
    np.testing.assert_array_equal(model.blocks[4].first.kernel[...], RAMP[ramp_at])
    for layer in LAYERS:
        coordinates = np.load(tmp_path / f"{layer}.npz")["coordinates"]
        np.testing.assert_array_equal(model.sheet_of(layer).positions_mm, coordinates)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickled_positions_are_read_in_every_protocol(tmp_path, protocol):
    write_positions(tmp_path, dict.fromkeys(LAYERS, GRID.reshape(3, 2, 2, 2)), protocol)
    fields = torch_files.read_attributes(tmp_path / "layer4.1.pkl")
    assert (fields["name"], fields["dims"]) == ("layer4.1", [3, 2, 2])
    np.testing.assert_array_equal(fields["coordinates"], GRID.reshape(-1, 2))
    assert released_neighbourhoods(tmp_path)["layer2.0"][1, 2] == 32 * 4


def test_the_scale_is_never_guessed(positions, tmp_path):
    def load(*scale):
        return released_positions(tmp_path, *scale)

    write_positions(tmp_path, positions, 4)
    (tmp_path / "version.txt").write_text("2\n")
    with pytest.raises(tj.InputError, match=r"version\.txt does not say 1"):
        load()
    (tmp_path / "version.txt").unlink()
    write_positions(tmp_path, {layer: mm * HUMAN[layer] for layer, mm in positions.items()}, 4)
    with pytest.raises(tj.InputError, match="human scale: IT is 70 mm"):
        load()
    for layer, mm in load("macaque").items():
        np.testing.assert_allclose(mm, positions[layer], 1e-6)
    write_positions(tmp_path, {"layer4.1": 2 * positions["layer4.1"]}, 4)
    with pytest.raises(tj.InputError, match="neither macaque"):
        load("macaque")
    assert np.ptp(load("stored")["layer4.1"]) == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"name": "layer1.1"}, "holds the positions of layer1.1"),
        ({"dims": (56, 56, 64)}, r"dims \(56, 56, 64\)"),
        ({"coordinates": np.ones((2, 5))}, r"shape \(200704, 2\)"),
        ({}, "no layer1.1.npz or layer1.1.pkl"),
    ],
)
def test_wrong_position_files_are_refused(positions, tmp_path, changes, text):
    write_positions(tmp_path, {"layer1.0": positions["layer1.0"]}, **changes)
    with pytest.raises(tj.InputError, match=text):
        load_released(STORED / "released.torch", tmp_path)


def test_convert_names_the_positions_to_give(topojax, hub):
    inner = Path("supervised_resnet18_lw0/swapped")
    inner.mkdir(parents=True)
    (inner / "layer1.0.npz").touch()
    for line, text in {
        f"simclr_spatial_3/final.torch --positions {inner}": "positions of other models",
        f"supervised_spatial_3/final.torch --positions {inner}": "layer1.0.npz is damaged",
        f"final.torch --positions {inner.parent}": f"Give {inner}.",
        f"saved/final --positions {inner}": "There is no file saved/final",
    }.items():
        assert text in topojax(f"convert {line} --out model")[0]
    assert (hub, Path("model").exists()) == ([], False)


def test_the_first_block_of_vgg_matches_scipy(tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"0.weight": (64, 3, 3, 3), "0.bias": 64, "2.weight": (64, 64, 3, 3), "2.bias": 64}
    stored = {f"features.{key}": rng.normal(0, 0.1, shape) for key, shape in shapes.items()}
    image = rng.uniform(size=(4, 6, 3))
    x = ((image - MEAN) / SD).transpose(2, 0, 1)
    for name in ("features.0", "features.2"):
        padded = np.pad(x, ((0, 0), (1, 1), (1, 1)))
        x = np.concatenate(
            [correlate(padded, w, "valid", "direct") for w in stored[f"{name}.weight"]]
        )
        x = np.maximum(x + stored[f"{name}.bias"][:, None, None], 0)
    vgg = load_vgg16(saved(stored, tmp_path), "block1")
    found = jax.jit(lambda vgg, images: vgg.features(images))(vgg, np.float32(image[None]))
    np.testing.assert_allclose(
        found[0], x.reshape(64, 2, 2, 3, 2).max((2, 4)).mean((1, 2)), atol=1e-5
    )
    with pytest.raises(tj.InputError, match=r"load_vgg16\(layer='fc2'\)"):
        vgg(image[None], "fc2")
    with pytest.raises(tj.InputError, match=r"not a plain VGG-16: it also has features\.1\."):
        load_vgg16(saved(stored | {"features.1.weight": np.ones(64)}, tmp_path))


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def pictures(generator):
    images = tj.render(generator, generator.sample(jax.random.key(0), 2))
    return np.array(jax.image.resize(images, (2, 224, 224, 3), "bilinear")).clip(0, 1)


def from_hub(torch, name):
    tensors = load_file(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    return {key: torch.from_numpy(value) for key, value in tensors.items()}


def torch_input(torch, images):
    return torch.from_numpy(np.float32((images - MEAN) / SD)).permute(0, 3, 1, 2).contiguous()


def torch_resnet(torch, state, images):
    f = torch.nn.functional

    def step(x, conv, norm, stride=1):
        kernel = state[f"{conv}.weight"]
        parts = (state[f"{norm}.{n}"] for n in ("running_mean", "running_var", "weight", "bias"))
        return f.batch_norm(f.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *parts)

    x = f.max_pool2d(step(torch_input(torch, images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    outputs = {}
    for name in LAYERS:
        halves = f"{name}.downsample.0.weight" in state
        skip = step(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if halves else x
        x = step(x, f"{name}.conv1", f"{name}.bn1", 1 + halves).relu()
        outputs[name] = x = (step(x, f"{name}.conv2", f"{name}.bn2") + skip).relu()
    outputs["logits"] = f.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])
    return {name: x.flatten(1).numpy() for name, x in outputs.items()}


def assert_close(found, expected):
    errors = {name: float(np.abs(found[name] - expected[name]).max()) for name in expected}
    print("largest errors:", {name: f"{error:.1e}" for name, error in errors.items()})
    assert max(errors.values()) < 1e-4
    assert min(values.max() for values in expected.values()) > 1


@pytest.mark.slow
def test_resnet_matches_pytorch_from_the_hub_and_from_its_files(
    torch, pictures, positions, tmp_path
):
    state = from_hub(torch, "timm/resnet18.tv_in1k")
    classifier = tj.load_classifier("timm/resnet18.tv_in1k")
    seen = tj.TDANN.of(classifier, positions).activations(pictures, LAYERS)
    seen["logits"] = jax.jit(lambda net, x: net.logits(x))(classifier, pictures)
    assert_close(seen, torch_resnet(torch, state, pictures))

    optimiser = torch.optim.SGD([torch.nn.Parameter(torch.ones(2))], 0.1).state_dict()
    lightning = {"state_dict": prefixed("model.module.", state), "optimizer_states": [optimiser]}
    for form, zipped in FORMATS.items():
        torch.save(lightning, tmp_path / form, _use_new_zipfile_serialization=zipped)
        assert fingerprint(tj.load_classifier(tmp_path / form)) == fingerprint(classifier)


@pytest.mark.slow
def test_vgg_matches_pytorch_under_both_sets_of_names(torch, pictures, tmp_path):
    f, state = torch.nn.functional, from_hub(torch, "timm/vgg16.tv_in1k")
    x, expected, place = torch_input(torch, pictures[:1]), {}, 0
    for block, convolutions in enumerate((2, 2, 3, 3, 3), 1):
        for _ in range(convolutions):
            kernel, bias = state[f"features.{place}.weight"], state[f"features.{place}.bias"]
            x, place = f.conv2d(x, kernel, bias, padding=1).relu(), place + 2
        x, place = f.max_pool2d(x, 2), place + 1
        expected[f"block{block}"] = x.mean((2, 3)).numpy()
    for name in ("fc1", "fc2"):
        x = f.conv2d(x, state[f"pre_logits.{name}.weight"], state[f"pre_logits.{name}.bias"]).relu()
        expected[name] = x.flatten(1).numpy()
    expected["logits"] = f.linear(
        x.flatten(1), state["head.fc.weight"], state["head.fc.bias"]
    ).numpy()

    small = load_vgg16()
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(small)) < 60e6
    assert_close({"block5": small(pictures[:1])}, {"block5": expected["block5"]})
    every = jax.jit(lambda vgg, x: {name: vgg.features(x, name) for name in expected})

    assert_close(every(load_vgg16(layer="logits"), pictures[:1]), expected)

    for place, name in {0: "pre_logits.fc1", 3: "pre_logits.fc2", 6: "head.fc"}.items():
        state[f"classifier.{place}.weight"] = state.pop(f"{name}.weight").flatten(1)
        state[f"classifier.{place}.bias"] = state.pop(f"{name}.bias")
    torch.save(state, tmp_path / "vgg16.pth", _use_new_zipfile_serialization=False)
    assert_close(every(load_vgg16(tmp_path / "vgg16.pth", "logits"), pictures[:1]), expected)
    (tmp_path / "vgg16.pth").unlink()


@pytest.mark.slow
@pytest.mark.parametrize(("form", "protocol"), [("zip", None), ("stream", 4)])
def test_a_converted_model_is_the_one_that_pytorch_saved(
    torch, topojax, model, weights, positions, form, protocol
):
    trunk = {
        key: torch.from_numpy(value).float() for key, value in weights.items() if "fc" not in key
    }
    torch.save(released_layout(trunk), "final.torch", _use_new_zipfile_serialization=FORMATS[form])
    write_positions(
        Path("positions"), positions, protocol, neighborhood_indices=np.full((2, 25), 300)
    )
    assert topojax("convert final.torch --positions positions --out released")[0] == 0
    converted = tj.load_model("released")
    assert fingerprint(converted) == fingerprint(model)
    assert load_neighbourhoods("released", converted)["layer3.1"].tolist() == [[300] * 25] * 2
    assert (
        "never overwrites" in topojax("convert final.torch --positions positions --out released")[0]
    )


if __name__ == "__main__":
    write_stored()
