import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from topojax.data import image_sets
from topojax.data.image_pairing import match_ids
from topojax.data.image_sets import open_images
from topojax.data.recording import Recording
from topojax_hardware import InputError


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(np.uint8(pixels)).save(file, kind)
    return file.getvalue()


def greys(*names):
    """The nth image has the grey level n."""
    return {name: encoded(np.full((4, 4), level)) for level, name in enumerate(names)}


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return path


def recording(count=None, ids=None):
    count = count or len(ids)
    rows = {"responses": np.zeros((count, 1)), "image_index": np.arange(count)}
    return Recording(**rows, image_count=count, image_ids=ids, source="mua.csv")


@pytest.fixture(params=["folder", "zip"])
def pack(request, tmp_path):
    def pack(files):
        if request.param == "zip":
            return open_images(zipped(tmp_path / "set.zip", files))
        for name, contents in files.items():
            (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "set" / name).write_bytes(contents)
        return open_images(tmp_path / "set")

    return pack


def test_a_folder_and_a_zip_read_alike(pack):
    files = greys("all/face/b.PNG", "all/car/a.png", "all/face/a.png", "loose.png")
    junk = ["__MACOSX/all/a.png", "all/._a.png", ".cache/c.png", "all/Thumbs.db", "notes.txt"]
    images = pack(files | dict.fromkeys(junk, b"junk"))
    images.check()
    assert images.names == tuple(sorted(files))
    pixels = images.take(np.array([3, 0, 1])).read(6)
    assert (pixels.shape, pixels.dtype) == ((3, 6, 6, 3), np.uint8)
    assert pixels.mean((1, 2, 3)).tolist() == [3, 1, 2]


def test_many_images_keep_their_order_and_a_thin_one_is_padded(tmp_path):
    files = {f"{n:03}.png": encoded(np.full((1, 99), n % 251)) for n in range(300)}
    pixels = open_images(zipped(tmp_path / "a.zip", files)).read(3)
    assert pixels[:, :, 0, 0].tolist() == [[128, n % 251, 128] for n in range(300)]


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "BMP", "GIF", "EPS"])
def test_check_names_an_image_that_is_cut_short(pack, kind):
    whole = encoded(np.random.default_rng(0).integers(0, 256, (64, 64, 3)), kind)
    images = pack(greys("a.png") | {"b.jpg": whole[: len(whole) * 2 // 3]})
    for use in (images.check, lambda: images.read(4)):
        with pytest.raises(InputError, match=r"Cannot read .*set.*/b\.jpg"):
            use()


def test_links_are_followed_once_and_a_broken_one_is_named(tmp_path):
    for folder in ("set", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "set" / "faces").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "set")
    (tmp_path / "elsewhere" / "a.png").symlink_to(tmp_path / "gone.png")
    images = open_images(tmp_path / "set")
    assert images.names == ("faces/a.png",)
    with pytest.raises(InputError, match=r"faces/a\.png: No such file"):
        images.check()


def test_a_bad_zip_is_refused(tmp_path, monkeypatch):
    path = zipped(tmp_path / "a.zip", greys("a.png"), zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"IDAT", b"IDAX"))
    with pytest.raises(InputError, match=r"a\.zip/a\.png: Bad CRC"):
        open_images(path).check()
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(InputError, match="damaged"):
        open_images(path)
    with pytest.raises(InputError, match="other than deflate"):
        open_images(zipped(path, greys("a.png"), zipfile.ZIP_BZIP2))
    monkeypatch.setattr(image_sets, "MAX_IMAGE_BYTES", 10**6)
    monkeypatch.setattr(image_sets, "MAX_IMAGES", 2)
    for files, message in [
        ({"a.txt": b""}, "no images"),
        (greys("a/b.png", "a\\b.png"), "twice"),
        (greys("a.png", "b.png", "c.png"), "more than 2 images"),
        ({"a.png": bytes(10**6 + 1)}, "1,000,001 bytes"),
        ({"a.png": bytes(10**6), "b.png": bytes(10**6)}, "unpacks to"),
    ]:
        with pytest.raises(InputError, match=message):
            open_images(zipped(path, files))


def test_without_ids_the_count_and_order_must_be_clear(pack):
    images = pack(greys("img1.png", "img2.png", "img10.png"))
    assert images.take([2, 0]).paired_with(recording(2)).names == ("img1.png", "img2.png")
    with pytest.raises(InputError, match=r"has 3 images, and mua\.csv has responses to 4"):
        images.paired_with(recording(4))
    with pytest.raises(InputError, match=r"img10\.png sorts before img2\.png.*zeros"):
        images.paired_with(recording(3))
    assert images.paired_with(recording(ids=("10", "1"))).read(1)[:, 0, 0, 0].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("ids", "names", "expected"),
    [
        ("b/x.png a/x y.JPG z", "a/x.png b/x.png b/y.jpg z.png", [1, 0, 2, 3]),
        (r"C:\stim\b.png stim/a", "a.png b.png", [1, 0]),
        ("caf\u00e9 v1.2", "cafe\u0301.png v1.2.png v1.png", [0, 1]),
        ("7 2", "day1/img_0002.png day1/img_0007.png day1/img_0009.png", [1, 0]),
        ("1 0", "img_0.png img_1.png", [1, 0]),
        ("1.png 2.png", "0.png 1.png 2.png", [1, 2]),
    ],
)
def test_ids_find_their_files(ids, names, expected):
    assert match_ids(ids.split(), names.split(), "mua.csv", "set") == expected


@pytest.mark.parametrize(
    ("ids", "names", "message"),
    [
        ("a b c", "a.png", r"no image for the id 'b' of mua.csv \(2 of 3"),
        ("cats/a.png", "dogs/a.png", "no image"),
        ("a", "a.jpg a.png", "both a.jpg and a.png"),
        ("a.png", "x/a.png y/a.png", "both x/a.png and y/a.png"),
        ("7", "cat_7.png dog_07.png", "both cat_7.png and dog_07.png"),
        ("7", "s2_7.png", "no image"),
        ("7 07", "img7.png", "'7' and '07' of mua.csv both match"),
        ("1 2", "img_0.png img_1.png", "start at 1"),
        ("1 2", "img_0.png img_1.png img_2.png", "start at 1"),
        ("1 2", "0.png 1.png 2.png", "start at 1"),
        ("0 1", "img_1.png img_2.png", "no image for the id '0'"),
    ],
)
def test_unclear_ids_are_refused(ids, names, message):
    with pytest.raises(InputError, match=message):
        match_ids(ids.split(), names.split(), "mua.csv", "set")


@given(st.permutations(range(1, 13)), st.sampled_from(["{}", "img_{:03}", "all/img_{:03}.png"]))
def test_any_order_of_ids_is_kept(numbers, form):
    names = [f"all/img_{number:03}.png" for number in range(1, 20)]
    assert match_ids([form.format(n) for n in numbers], names, "", "") == [n - 1 for n in numbers]
