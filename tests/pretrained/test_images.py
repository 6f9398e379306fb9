import pickle

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from sklearn.pipeline import make_pipeline

from skinv import AutoClassifier, InvariantNetClassifier, validate
from skinv.datasets import load_image_folders
from skinv.pretrained import ImageEncoder
from skinv.pretrained._pixels import as_rgb

RGB = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
GREY = RGB[..., 0]


def reference(model, images):
    processor = transformers.BitImageProcessorPil.from_pretrained(model)
    inputs = processor(list(map(Image.fromarray, images)), return_tensors="pt")
    network = transformers.AutoModel.from_pretrained(model)
    return network(**inputs).pooler_output.detach().numpy()


def saved(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_mixed_sizes_give_the_models_own_output(image_model, device):
    images = [RGB, RGB[:3, :30], RGB[:1, :1], np.tile(RGB, (3, 1, 1))]
    found = ImageEncoder(image_model, batch_size=3, device=device).fit_transform(images)
    np.testing.assert_allclose(found, reference(image_model, images), atol=1e-4)


def test_every_form_of_one_picture_gives_one_embedding(image_model, tmp_path):
    exif = Image.Exif()
    image = Image.fromarray(RGB)
    exif[0x0112] = 6  # the camera was held upright
    sideways = saved(tmp_path / "side.png", image.rotate(90, expand=True), exif=exif)
    colour = [
        image,
        saved(tmp_path / "plain.png", image),
        str(sideways),
        Image.open(sideways),
        image.convert("RGBA"),
        RGB / 255,
        RGB.astype(float),
        RGB.astype(int),
        RGB.astype(np.uint16) * 257,
        np.moveaxis(RGB, 2, 0),
    ]
    deep = Image.fromarray(GREY.astype(np.uint16) * 257)
    grey = [GREY, GREY[..., None], deep, Image.fromarray(GREY).convert("P")]
    grey += [saved(tmp_path / f"deep.{kind}", deep) for kind in ("png", "tif", "pgm")]
    clear = np.dstack([RGB, 0 * GREY])
    for forms, pixels in [(colour, RGB), (grey, GREY), ([clear], 0 * RGB + 255)]:
        expected = reference(image_model, [pixels] * len(forms))
        for cache in (None, tmp_path):
            found = ImageEncoder(image_model, cache=cache).transform(forms)
            np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_cache_knows_content_and_size_but_not_names(
    image_model, tmp_path, monkeypatch
):
    path = saved(tmp_path / "a.png", Image.fromarray(RGB))
    encoder = ImageEncoder(image_model, cache=tmp_path)
    first = encoder.transform([path])
    other = ImageEncoder(image_model, cache=tmp_path, size=48)
    assert other.preprocess([path]).shape == (1, 3, 48, 48)
    assert not np.allclose(other.transform([path]), first)
    moved = path.rename(tmp_path / "b.png")
    assert not np.allclose(
        encoder.transform([saved(path, Image.fromarray(GREY))]), first
    )
    monkeypatch.delattr(ImageEncoder, "_embed")
    np.testing.assert_array_equal(encoder.transform(pd.DataFrame([moved])), first)


@pytest.mark.parametrize("has_cache", [False, True])
def test_a_broken_image_is_named(image_model, tmp_path, has_cache):
    whole = saved(tmp_path / "whole.jpg", Image.fromarray(RGB))
    (tmp_path / "cut.jpg").write_bytes(whole.read_bytes()[:900])
    (tmp_path / "empty.png").touch()
    encoder = ImageEncoder(image_model, cache=tmp_path if has_cache else None)
    for name in ("cut.jpg", "empty.png", "absent.png"):
        with pytest.raises((ValueError, FileNotFoundError), match=f"{name}' in row 1"):
            encoder.transform([whole, tmp_path / name])
    for odd, cause in [
        (None, "no path"),
        (RGB - 300.0, "run from"),
        (RGB * np.nan, "nan"),
    ]:
        with pytest.raises(ValueError, match=f"Row 1 of X.*{cause}"):
            encoder.transform([whole, odd])


def test_a_pooling_layer_that_was_never_trained_is_not_used(image_model, tmp_path):
    config = transformers.ViTConfig(
        image_size=32,
        patch_size=8,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
    )
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained(tmp_path)
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    processor.save_pretrained(tmp_path)
    states = model.vit(**processor(Image.fromarray(RGB), return_tensors="pt"))[0]
    found = ImageEncoder(tmp_path).transform([RGB])
    np.testing.assert_allclose(found, states[:, 0].detach(), atol=1e-5)
    assert ImageEncoder(tmp_path, size=48).transform([RGB]).shape == (1, 16)


@pytest.fixture
def root(tmp_path):
    rng = np.random.default_rng(0)
    for style in ("photo", "sketch", "art"):
        for channel, name in enumerate(["red", "green"]):
            for i in range(12):
                pixels = rng.integers(100, size=(20 + i, 24, 3), dtype=np.uint8)
                pixels[..., channel] += 100
                file = f"{i}.{'PNG' if i % 2 else 'jpg'}"
                saved(tmp_path / "data" / style / name / file, Image.fromarray(pixels))
    return tmp_path / "data"


@pytest.mark.usefixtures("routing")
@pytest.mark.slow
def test_from_folders_through_a_validation_and_a_file(image_model, root):
    data = load_image_folders(root)
    pipeline = make_pipeline(ImageEncoder(image_model), AutoClassifier(effort="quick"))
    assert (
        validate(pipeline, data.X, data.y, data.groups).to_frame()["accuracy"].min()
        > 0.9
    )
    pipeline.fit(data.X, data.y, groups=data.groups)
    assert pickle.loads(pickle.dumps(pipeline)).score(data.X, data.y) > 0.9


def test_fine_tuning_moves_the_last_block_alone(image_model, root):
    data = load_image_folders(root)
    encoder = ImageEncoder(image_model)
    pixels = encoder.preprocess(data.X)
    backbone = encoder.backbone()
    model = InvariantNetClassifier(backbone, "irm", penalty_weight=1, max_epochs=20)
    model = pickle.loads(pickle.dumps(model.fit(pixels, data.y, data.groups)))
    assert model.score(pixels, data.y) > 0.9
    weights = zip(backbone.named_parameters(), model.encoder_.parameters(), strict=True)
    moved = {name for (name, old), new in weights if not torch.equal(old, new)}
    assert "model.layernorm.weight" in moved
    assert all(".layer.1." in name or "layernorm" in name for name in moved)


def test_the_folders_are_listed_without_their_litter(root, recwarn):
    for name in [
        "info.csv",
        "art/red/.DS_Store",
        "art/red/._0.jpg",
        "art/red/Thumbs.db",
    ]:
        (root / name).touch()
    data = load_image_folders(root)
    assert not recwarn
    assert (len(data.X), data.groups[0], data.y[0]) == (72, "art", "green")
    for path, name, style in zip(data.X, data.y, data.groups, strict=True):
        assert path.startswith(str(root / style / name))
    (root / "art" / "stray.png").touch()
    with pytest.warns(UserWarning, match="stray.png"):
        assert len(load_image_folders(root).X) == 72
    for wrong in (root.parent / "absent", root / "photo"):
        with pytest.raises(
            (ValueError, FileNotFoundError), match=r"no (folder|images)"
        ):
            load_image_folders(wrong)


@pytest.mark.slow
def test_the_real_model_gives_its_reference_output():
    encoder = ImageEncoder()
    images = [RGB, GREY]
    expected = reference(encoder.model, images)
    np.testing.assert_allclose(encoder.fit_transform(images), expected, atol=1e-4)


def test_twelve_bits_span_black_to_white(tmp_path):
    Image.fromarray(np.rint(GREY * (4095 / 255)).astype("u2")).save(tmp_path / "a.png")
    np.testing.assert_array_equal(
        np.asarray(as_rgb(tmp_path / "a.png", 0))[..., 0], GREY
    )


@pytest.mark.parametrize("is_open", [False, True])
def test_a_turned_tiff_is_upright(tmp_path, is_open):
    path = tmp_path / "a.tiff"
    Image.fromarray(np.rot90(GREY)).save(path, tiffinfo={274: 6})
    with Image.open(path) as image:
        found = as_rgb(image if is_open else path, 0)
    np.testing.assert_array_equal(np.asarray(found)[..., 0], GREY)
