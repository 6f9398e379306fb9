import pickle
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import constants
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from transformers import AutoModel, AutoTokenizer

from skinv import AutoClassifier, InvariantNetClassifier, adapt, validate
from skinv.pretrained import TextEncoder, _text

TEXTS = ["good day", "bad", "", "日本 good bad day good", "day " * 50]


def reviews(n=120):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n)
    words = [[["bad", "good"][label]] * 3 for label in y]
    texts = [" ".join([*each, *rng.choice(["day", "日", "本"], 5)]) for each in words]
    return texts, y, np.arange(n) % 3


@pytest.fixture
def embedded(monkeypatch):
    """The texts that reach the model."""
    seen = []
    embed = TextEncoder._embed

    def record(self, source, items, rows):
        seen.extend(items[row] for row in rows)
        return embed(self, source, items, rows)

    monkeypatch.setattr(TextEncoder, "_embed", record)
    return seen


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_it_gives_the_models_own_output_in_the_order_of_the_rows(text_model, device):
    tokenizer = AutoTokenizer.from_pretrained(text_model)
    model = AutoModel.from_pretrained(text_model)
    with torch.no_grad():
        inputs = (tokenizer(t, truncation=True, return_tensors="pt") for t in TEXTS)
        expected = [model(**each).last_hidden_state[0].mean(0) for each in inputs]
    encoder = TextEncoder(text_model, batch_size=2, device=device)
    with torch.autocast("cpu"):
        found = encoder.fit_transform(TEXTS)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, np.array(expected), atol=1e-5)


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        np.array,
        lambda texts: pytest.importorskip("polars").Series(texts),
        lambda texts: pd.Series(texts, index=[9, 3, 5, 1, 0], dtype="category"),
        lambda texts: pd.DataFrame({"note": texts}),
        lambda texts: pytest.importorskip("polars").DataFrame({"note": texts}),
    ],
)
def test_every_form_of_a_column(text_model, form):
    encoder = TextEncoder(text_model)
    np.testing.assert_array_equal(
        encoder.transform(form(TEXTS)), encoder.transform(TEXTS)
    )


def test_missing_broken_and_endless_texts(text_model):
    odd = ["", None, np.nan, pd.NA, "day " * 50, "day " * 10**6, "?", "\ud83d", 5]
    Z = TextEncoder(text_model).fit_transform(odd)
    np.testing.assert_allclose(Z[[1, 2, 3, 5, 7]], Z[[0, 0, 0, 4, 6]], atol=1e-6)


def test_a_column_among_others_keeps_its_names(text_model):
    table = pd.DataFrame({"note": TEXTS, "age": range(5)})
    columns = make_column_transformer(
        (TextEncoder(text_model), "note"), remainder="passthrough"
    )
    frame = columns.set_output(transform="pandas").fit_transform(table)
    assert frame.shape == (5, 17)
    assert frame.columns[0] == "textencoder__textencoder0"


def test_a_search_embeds_each_text_once(text_model, tmp_path, embedded):
    texts, y, _ = reviews()
    pipeline = make_pipeline(
        TextEncoder(text_model, cache=tmp_path), LogisticRegression()
    )
    search = GridSearchCV(pipeline, {"logisticregression__C": [1, 10]}, cv=3)
    search.fit(texts, y)
    assert sorted(embedded) == sorted(set(texts))
    expected = TextEncoder(text_model).transform(texts)
    np.testing.assert_allclose(pipeline[0].transform(texts), expected, atol=1e-5)


def test_a_killed_run_resumes(text_model, tmp_path, monkeypatch, embedded):
    texts = sorted(set(reviews()[0]))
    embed = TextEncoder._embed

    def killed(*arguments):
        if len(embedded) >= 32:
            raise KeyboardInterrupt
        return embed(*arguments)

    encoder = TextEncoder(text_model, batch_size=2, cache=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(TextEncoder, "_embed", killed)
        with pytest.raises(KeyboardInterrupt):
            encoder.transform(texts)
    encoder.transform(texts)
    assert sorted(embedded) == texts


def test_another_model_in_the_same_folder_is_noticed(text_model, tmp_path):
    folder = shutil.copytree(text_model, tmp_path / "model")
    encoder = TextEncoder(folder, cache=tmp_path).fit(TEXTS)
    before = encoder.transform(TEXTS)
    model = AutoModel.from_pretrained(text_model)
    model.embeddings.word_embeddings.weight.detach().neg_()
    model.save_pretrained(folder)
    with pytest.raises(ValueError, match="not those that this encoder was fitted with"):
        encoder.transform(TEXTS)
    assert not np.allclose(encoder.fit_transform(TEXTS), before, atol=0.01)


def test_a_saved_encoder_holds_no_weights_and_follows_a_moved_folder(
    text_model, tmp_path
):
    folder = shutil.copytree(text_model, tmp_path / "old")
    encoder = TextEncoder(folder)
    expected = encoder.fit_transform(TEXTS)
    saved = pickle.dumps(encoder)
    assert len(saved) < 1000
    folder.rename(tmp_path / "new")
    with pytest.raises(FileNotFoundError, match="set_params"):
        pickle.loads(saved).transform(TEXTS)
    loaded = pickle.loads(saved).set_params(model=tmp_path / "new")
    np.testing.assert_array_equal(loaded.transform(TEXTS), expected)


def test_a_models_own_code_runs_only_when_asked(text_model, tmp_path, monkeypatch):
    folder = shutil.copytree(text_model, tmp_path / "model")
    flag = tmp_path / "ran"
    config = (folder / "config.json").read_text("utf-8")
    own = '"own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}'
    (folder / "config.json").write_text(config.replace('"bert"', own), "utf-8")
    (folder / "own.py").write_text(f"open({str(flag)!r}, 'w').close()", "utf-8")
    with pytest.raises(OSError, match="trust_remote_code=True"):
        TextEncoder(folder).fit_transform(TEXTS)
    assert not flag.exists()


def test_errors_name_their_fix(text_model, tmp_path, monkeypatch):
    encoder = TextEncoder(text_model)
    for X, cause in [
        ("one text", "in a list"),
        ([], "no rows"),
        (np.ones((3, 2)), "Select a column"),
        (np.arange(5), "only numbers"),
        ([b"bytes"], "Pass strings"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            encoder.fit(X)
    (tmp_path / "embeddings.sqlite").write_text("something else" * 20, "utf-8")
    with pytest.raises(OSError, match="Delete it"):
        TextEncoder(text_model, cache=tmp_path).transform(TEXTS)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(OSError, match="pass model=FOLDER"):
        TextEncoder("never/downloaded").fit(TEXTS)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    _text._load.cache_clear()
    with pytest.raises(ImportError, match=r"skinv\[pretrained\]"):
        encoder.transform(TEXTS)


def test_a_progress_bar_shows_only_when_asked(text_model, capsys):
    TextEncoder(text_model).transform(TEXTS)
    assert "5/5" not in capsys.readouterr().err
    TextEncoder(text_model, verbose=True).transform(TEXTS)
    assert "5/5" in capsys.readouterr().err


@pytest.mark.usefixtures("routing")
@pytest.mark.slow
def test_from_raw_text_through_a_validation_a_file_and_adapt(text_model, tmp_path):
    texts, y, groups = reviews()
    pipeline = make_pipeline(TextEncoder(text_model), AutoClassifier(effort="quick"))
    report = validate(pipeline, texts, y, groups)
    assert report.to_frame()["accuracy"].min() > 0.9
    loaded = pickle.loads(pickle.dumps(pipeline.fit(texts, y, groups=groups)))
    assert adapt(loaded, texts[:50], y[:50]).score(texts, y) > 0.9


def test_fine_tuning_moves_the_last_block_alone(text_model):
    texts, y, groups = reviews()
    encoder = TextEncoder(text_model)
    tokens = encoder.preprocess(texts)
    before = encoder.transform(texts)
    backbone = encoder.backbone(n_blocks=1)
    with torch.no_grad():
        np.testing.assert_allclose(backbone(torch.tensor(tokens)), before, atol=1e-5)
    model = InvariantNetClassifier(backbone, "erm", max_epochs=30, random_state=0)
    model = pickle.loads(pickle.dumps(model.fit(tokens, y, groups)))
    assert model.score(tokens, y) > 0.9
    weights = zip(backbone.named_parameters(), model.encoder_.parameters(), strict=True)
    moved = [name for (name, old), new in weights if not torch.equal(old, new)]
    assert moved
    assert all(".layer.1." in name for name in moved)
    np.testing.assert_array_equal(encoder.transform(texts), before)
    with pytest.raises(ValueError, match="n_blocks == 3, must be <= 2"):
        encoder.backbone(3)


@pytest.mark.slow
def test_the_real_model_gives_its_reference_output():
    encoder = TextEncoder()
    texts = [
        "The battery died in a day.",
        "Très bien, 日本語もできる。",
        "word " * 9000,
    ]
    found = encoder.fit_transform(texts)
    tokenizer = AutoTokenizer.from_pretrained(encoder.model)
    model = AutoModel.from_pretrained(encoder.model)
    for text, row in zip(texts, found, strict=True):
        inputs = tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
        mean = model(**inputs).last_hidden_state[0].mean(dim=0).detach()
        np.testing.assert_allclose(row, mean / mean.norm(), atol=1e-4)
    assert len(encoder.revision_) == 40


def test_loading_draws_no_bar_in_a_log(text_model, capsys):
    _text._load.cache_clear()
    capsys.readouterr()
    TextEncoder(text_model).transform(TEXTS)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("pools_prompt", [True, False])
def test_the_backbone_heeds_a_prompt_and_a_width(text_model, tmp_path, pools_prompt):
    options = {"prompts": {"p": "bad day "}, "default_prompt_name": "p"}
    model = SentenceTransformer(str(text_model), truncate_dim=5, **options)
    model[1].include_prompt = pools_prompt
    model.save(str(tmp_path), create_model_card=False)
    encoder = TextEncoder(tmp_path, batch_size=2)
    found = encoder.backbone()(torch.as_tensor(encoder.preprocess(TEXTS))).detach()
    np.testing.assert_allclose(found, model.encode(TEXTS), atol=1e-5)
    np.testing.assert_allclose(found, encoder.transform(TEXTS), atol=1e-5)


def test_a_static_model(text_model, tmp_path):
    words = StaticEmbedding(AutoTokenizer.from_pretrained(text_model), embedding_dim=4)
    model = SentenceTransformer(modules=[words])
    model.save(str(tmp_path), create_model_card=False)
    encoder = TextEncoder(tmp_path)
    np.testing.assert_allclose(encoder.fit_transform(TEXTS), model.encode(TEXTS))
    with pytest.raises(ValueError, match="is a static model"):
        encoder.backbone()


def test_a_saved_encoder_takes_a_download_of_its_model(text_model, tmp_path):
    encoder = TextEncoder("someone/model")
    encoder.revision_ = "c0ffee"
    folder = shutil.copytree(text_model, tmp_path / "copy")
    with pytest.raises(ValueError, match="--revision c0ffee"):
        encoder.set_params(model=folder).transform(TEXTS)
    metadata = folder / ".cache/huggingface/download"
    metadata.mkdir(parents=True)
    (metadata / "config.json.metadata").write_text("c0ffee\netag\n1\n")
    expected = TextEncoder(text_model).transform(TEXTS)
    np.testing.assert_allclose(encoder.transform(TEXTS), expected)
