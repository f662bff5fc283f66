"""A model folder holds no path, and nothing that few sentences of its training text held."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.numpy import load_file

from chaincrf import Tagger
from chaincrf.corpus import Sentence
from chaincrf.errors import InputError
from chaincrf.tagger.network.storage import load_model
from tests.tagger import toy

QUICK = {**toy.QUICK, "epochs": 1}
SECRETS = {
    "zh": ["龘靐", "13912345678", "王静"],  # The characters of the last are common.
    "en": ["Zxqvist", "13912345678", "Gracedsger"],
}
DECOYS = {"zh": ["饕餮", "15887654321", "陈明"], "en": ["Jwkyzek", "15887654321", "Edsgerace"]}
EMBEDDINGS = "embeddings.word_embeddings.weight"


def corpus(language, secrets):
    """Toy sentences, one with the secrets and its copies, and some with only the number."""
    copies = [secrets, secrets, [*secrets, "."], [*map(str.upper, secrets)]]
    copies += [["15", number, last] for number in secrets[1:2] for last in ("15", "2008")]
    planted = [Sentence.from_tokens(x, [(0, 1, "PER")], ["PROPN"] * len(x)) for x in copies]
    return toy.sentences(language, 60) + planted


def train(language, secrets, out, **options):
    dev = toy.sentences(language, 8, seed=1)
    return Tagger.train(corpus(language, secrets), out, dev=dev, **QUICK | options)


def assert_lacks(folder, *texts):
    files = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    contents = b"\0".join([*files, pickle.dumps(Tagger.load(folder, device="cpu"))])
    # Three bytes of a weight can spell a character by chance.
    for path in folder.rglob("*.safetensors"):
        for array in load_file(path).values():
            if array.dtype.kind == "f" and array.size:
                contents = contents.replace(array.tobytes(), b"\0")
    for text in texts:
        for spelling in (text, json.dumps(text)[1:-1]):
            assert spelling.encode().lower() not in contents.lower()


def tables(folder):
    """All of a model but its weights."""
    files = [*folder.glob("encoder-*/*"), *folder.glob("words-*")]
    return {path.name: path.read_bytes() for path in files}


def write_vectors(path, tokens):
    path.write_text("".join(f"{x} {n + 1} 0.5\n" for n, x in enumerate(tokens)), encoding="utf-8")
    return path


@pytest.mark.parametrize("language", ["zh", "en"])
def test_no_table_tells_a_planted_name_or_number_from_another(language, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train(language, SECRETS[language], first)
    train(language, DECOYS[language], second)
    assert_lacks(first, *SECRETS[language], "龘", "vist")
    with pytest.raises(AssertionError):  # A common name is there to be found.
        assert_lacks(first, "李" if language == "zh" else "Grace")
    values = [json.loads(tables(x)["features.json"]) for x in (first, second)]
    assert values[0] == values[1]
    assert [x.name for x in first.glob("words-*")] == [x.name for x in second.glob("words-*")]
    features = load_model(first).encoder.features
    # Only a common name has a feature of its own: its bigram, or its word.
    template, known = ("lower 0 1", "李华") if language == "zh" else ("form 0", "Grace")
    names = [known, *SECRETS[language][::2], *DECOYS[language][::2]]
    units = [name if language == "zh" else [name] for name in names]
    column = [str(x) for x in features.templates].index(template)
    assert [features.extract([x])[0, column] > 0 for x in units] == [True] + [False] * 4


def test_copies_of_a_sentence_change_no_table(tmp_path):
    sentences, dev = corpus("zh", SECRETS["zh"]), toy.sentences("zh", 8, seed=1)
    Tagger.train(sentences, tmp_path / "once", dev=dev, **QUICK)
    Tagger.train(sentences[::-1] + sentences[-1:] * 9, tmp_path / "often", dev=dev, **QUICK)
    assert tables(tmp_path / "once") == tables(tmp_path / "often")


def test_a_feature_column_and_the_vectors_lose_their_rare_values(tmp_path, monkeypatch):
    monkeypatch.setattr("chaincrf.tagger.network.encoders.fixed_vectors._FREQUENT_WORDS", 1)
    vectors = write_vectors(tmp_path / "private.vec", ["likes", "zxqvist", "Paris"])
    sentences = [
        replace(s, features=tuple((f"of-{word}",) for word in s.tokens))
        for s in corpus("en", SECRETS["en"])
    ]
    Tagger.train(sentences, tmp_path / "out", dev=sentences[:8], vectors=vectors, **QUICK)
    assert_lacks(tmp_path / "out", *SECRETS["en"], "private", tmp_path.name)
    kept = tables(tmp_path / "out")
    assert b"of-Paris" in kept["features.json"] and b"Paris" in kept["vectors.json"]


@pytest.mark.parametrize("option", ["init_from", "teacher"])
def test_an_earlier_releases_rare_words_do_not_pass_through(option, tmp_path):
    saved = Path(__file__).parents[1] / "saved/v1-bilstm-char"
    earlier = shutil.copytree(saved, tmp_path / "private-model")
    # Give it a traditional character that it saw once, in place of its last.
    (values,), (path,) = earlier.glob("*/features.json"), earlier.glob("*/features.safetensors")
    listed, arrays = json.loads(values.read_bytes()), load_file(path)
    listed["values"]["lower"][arrays["lower 0/keys"][-1] - 2] = "龍"
    assert arrays["lower 0/counts"][-1] == 1
    values.write_text(json.dumps(listed))
    next(earlier.glob("words-*")).write_text(json.dumps(SECRETS["zh"]))
    manifest = json.loads((earlier / "model.json").read_bytes())
    (earlier / "model.json").write_text(json.dumps(manifest | {"sha256": {}}))

    file = toy.write_pos(tmp_path / "private.conllu", toy.sentences("zh", 30))
    raw = [sentence.text for sentence in corpus("zh", SECRETS["zh"])]
    Tagger.train(file, tmp_path / "out", unlabelled=raw, epochs=1, **{option: earlier})
    assert_lacks(tmp_path / "out", *SECRETS["zh"], "龘", "龍", "private", tmp_path.name)


@pytest.mark.parametrize("kind", ["bert", "no-offsets"])
def test_a_local_encoder_leaves_no_path_and_its_rare_pieces_are_not_trained(kind, tmp_path):
    pytest.importorskip("transformers")
    from tests.tagger.network.encoders.tiny import VOCABULARY, save_tiny

    encoder = save_tiny(kind, tmp_path / "private-encoder", cache_dir=str(tmp_path))
    train("en", ["zxq"], tmp_path / "out", encoder=encoder, lr=0.01)
    assert_lacks(tmp_path / "out", "private", tmp_path.name)
    before = torch.from_numpy(load_file(encoder / "model.safetensors")[EMBEDDINGS])
    after = load_model(tmp_path / "out").encoder.model.state_dict()[EMBEDDINGS]
    # Weight decay shrinks every row, but only a gradient turns one.
    is_turned = torch.cosine_similarity(before, after) < 0.9999
    pieces = [VOCABULARY.index(piece) for piece in ("2008", "##q", "##j")]
    assert is_turned[pieces].tolist() == [True, False, False]


def test_vectors_from_an_encoder_do_not_show_which_rare_pieces_it_read(tmp_path):
    pytest.importorskip("transformers")
    from tests.tagger.network.encoders.tiny import save_tiny

    encoder = save_tiny("bert", tmp_path / "private-encoder")
    for name in ("zxq", "jwq"):
        train("en", [name], tmp_path / name, vectors=encoder)
    assert tables(tmp_path / "zxq")["vectors.json"] == tables(tmp_path / "jwq")["vectors.json"]
    assert_lacks(tmp_path / "zxq", "private", tmp_path.name)


def test_resuming_follows_a_files_contents_and_not_its_path(tmp_path):
    first, second = (write_vectors(tmp_path / name, ["Paris"]) for name in ("a.vec", "b.vec"))
    train("en", SECRETS["en"], tmp_path / "out", vectors=first)
    train("en", SECRETS["en"], tmp_path / "out", vectors=second, resume=True)
    with pytest.raises(InputError, match="sentences have changed"):
        train("en", DECOYS["en"], tmp_path / "out", vectors=first, resume=True)
    write_vectors(first, ["Oslo"])
    with pytest.raises(InputError, match="`vectors` was"):
        train("en", SECRETS["en"], tmp_path / "out", vectors=first, resume=True)
