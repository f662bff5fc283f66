import copy
import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load, load_file, save, save_file

from chaincrf.errors import InputError, MissingExtraError
from chaincrf.tagger.network.encoders import build_encoder, load_encoder
from chaincrf.tagger.network.encoders.pretrained import PretrainedEncoder
from chaincrf.text.subwords import windows

transformers = pytest.importorskip("transformers")

from tests.tagger.network.encoders.tiny import KINDS, WINDOW, save_tiny  # noqa: E402

AWKWARD = "  北京2008年 0000 NBA😀😀👍🏽x\u200b\u200by\x00\ud800…ﬁİ齉齉[SEP]" + " " * 40
LONG = "我在北京的大学住了2008年，他去上海。" * 6
SENTENCES = {
    "char": [AWKWARD, LONG, "我", " ", "\u200b\u200b", "他去了上海。", "他去了北京的大学"],
    "word": [
        ["New", "York", "\u200b", "😀", "1\u00a02", "z" * 150],
        ["the", "river"] * 30,
        ["\ufeff"],
    ],
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: save_tiny(kind, tmp_path_factory.mktemp(kind)) for kind in KINDS}


@pytest.fixture(params=KINDS)
def folder(request, folders):
    return folders[request.param]


@pytest.fixture
def bert(folders, tmp_path):
    """A copy that a test may damage."""
    return shutil.copytree(folders["bert"], tmp_path / "bert")


def build(folder, unit="char", **options):
    return PretrainedEncoder.build(str(folder), unit=unit, **options).eval()


def encode(encoder, sentences):
    batch = encoder.collate(encoder.prepare(sentences))
    hidden = encoder(batch)
    assert hidden.shape == (*batch.mask.shape, encoder.width)
    assert hidden.isfinite().all()
    return [row[on] for row, on in zip(hidden, batch.mask, strict=True)]


def reference(folder, pieces):
    """What transformers itself gives for these pieces between [CLS] and [SEP]."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer.convert_tokens_to_ids(["[CLS]", *pieces, "[SEP]"])
    assert tokenizer.unk_token_id not in ids
    return transformers.AutoModel.from_pretrained(folder)(torch.tensor([ids]))[0][0, 1:-1]


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("unit", SENTENCES)
def test_every_unit_gets_a_vector_of_its_own_alone_as_in_a_batch(folder, unit):
    encoder = build(folder, unit)
    for sentence, batched in zip(SENTENCES[unit], encode(encoder, SENTENCES[unit]), strict=True):
        assert len(batched) == len(sentence)
        assert ((batched[1:] - batched[:-1]).norm(dim=1) > 1e-2).all()
        torch.testing.assert_close(batched, encode(encoder, [sentence])[0], atol=2e-5, rtol=0)


def test_no_two_merged_or_dropped_characters_are_alike(folders):
    (vectors,) = encode(build(folders["bert"]), ["😀" * 200 + " " * 200])
    assert torch.pdist(vectors).min() > 0.1


@pytest.mark.parametrize(
    ("kind", "words", "pieces", "ends"),
    [
        ("bert", ["the", "cat"], ["the", "c", "##a", "##t"], [[0, 0], [1, 3]]),
        ("bert", ["NEW"], ["new"], [[0, 0]]),
        ("bert", ["[SEP]"], ["[", "s", "##e", "##p", "]"], [[0, 4]]),
        ("no-offsets", ["the", "cat"], ["the", "c", "##a", "##t"], [[0, 0], [1, 3]]),
        ("roberta", ["New", "York"], ["ĠNew", "ĠYork"], [[0, 0], [1, 1]]),
        ("sentencepiece", ["the", "York"], ["▁the", "▁", "York"], [[0, 0], [1, 2]]),
    ],
)
def test_a_word_is_the_mean_of_its_first_and_last_piece(folders, kind, words, pieces, ends):
    expected = reference(folders[kind], pieces)[torch.tensor(ends)].mean(1)
    torch.testing.assert_close(encode(build(folders[kind], "word"), [words])[0], expected)


@pytest.mark.parametrize("length", [WINDOW - 2, WINDOW - 1, 70])
@pytest.mark.parametrize(("kind", "mark"), [("bert", ""), ("roberta", "Ġ")])
def test_long_text_is_read_in_full_windows(folders, kind, mark, length):
    words = [["the", "2008"][i * i % 7 % 2] for i in range(length)]
    expected = [
        reference(folders[kind], [mark + words[i] for i in seen])[[i - seen.start for i in kept]]
        for seen, kept in windows(length, WINDOW - 2, (WINDOW - 2) // 4)
    ]
    (vectors,) = encode(build(folders[kind], "word"), [words])
    torch.testing.assert_close(vectors, torch.cat(expected))


def test_a_very_long_text_is_run_in_passes_of_bounded_size(folders):
    encoder = build(folders["bert"])
    sizes = []
    encoder.model.register_forward_hook(lambda _, __, out: sizes.append(out[0][..., 0].numel()))
    with torch.no_grad():
        assert len(encode(encoder, ["北京" * 10_000])[0]) == 20_000
    assert max(sizes) <= 8192


def test_the_characters_of_one_piece_can_learn_different_tags(folders):
    encoder = build(folders["bert"])
    head = encoder.projection(4)
    batch = encoder.collate(encoder.prepare(["2008  "]))
    tags = torch.tensor([0, 1, 1, 2, 3, 0])
    optimizer = torch.optim.Adam(head.parameters(), 0.1)
    hidden = encoder(batch).detach()
    for _ in range(50):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head(hidden, batch)[0], tags).backward()
        optimizer.step()
    assert head(hidden, batch)[0].argmax(1).tolist() == tags.tolist()


def test_every_trainable_parameter_gets_a_gradient_even_under_autocast(folder):
    encoder = build(folder).train()
    with torch.autocast("cpu", torch.bfloat16):
        encode(encoder, ["我"])[0].sum().backward()
    assert [k for k, p in encoder.named_parameters() if p.requires_grad and p.grad is None] == []
    assert all("pooler" in k for k, p in encoder.named_parameters() if not p.requires_grad)
    assert encoder.embedding_parameters()[0] is encoder.model.get_input_embeddings().weight


@pytest.mark.parametrize(("dropout", "repeats"), [(0.0, True), (None, False)])
def test_dropout_zero_turns_off_all_noise(folder, dropout, repeats):
    encoder = build(folder, dropout=dropout).train()
    assert torch.equal(encode(encoder, [LONG])[0], encode(encoder, [LONG])[0]) == repeats


def test_a_saved_encoder_needs_nothing_from_its_source(folder, tmp_path):
    source = shutil.copytree(folder, tmp_path / "source")
    encoder = build_encoder(str(source), [], unit="char").eval()
    (saved := tmp_path / "saved").mkdir()
    encoder.save(saved)
    weights = save(encoder.state_dict())
    shutil.rmtree(source)
    loaded = load_encoder(encoder.kind, saved).eval()
    loaded.load_state_dict(load(weights))
    assert {path.suffix for path in saved.rglob("*.*")} <= {".json", ".txt"}
    for twin in (loaded, copy.deepcopy(encoder)):
        assert torch.equal(encode(twin, [AWKWARD])[0], encode(encoder, [AWKWARD])[0])


def test_loading_writes_nothing_to_a_log_and_restores_the_library_settings(folders, capsys):
    logging = transformers.utils.logging
    before = logging.get_verbosity(), logging.is_progress_bar_enabled()
    build(folders["bert"])
    assert capsys.readouterr() == ("", "")
    assert (logging.get_verbosity(), logging.is_progress_bar_enabled()) == before


def test_half_precision_weights_are_trained_in_float32(bert):
    transformers.AutoModel.from_pretrained(bert).bfloat16().save_pretrained(bert)
    assert {weight.dtype for weight in build(bert).parameters()} == {torch.float32}


def test_code_that_a_folder_names_is_not_run(bert, tmp_path):
    ran = tmp_path / "ran"
    (bert / "custom.py").write_text(f"open({str(ran)!r}, 'w')")
    names_code = {
        "auto_map": {"AutoModel": "custom.Model", "AutoConfig": "custom.Config"},
        "attn_implementation": "custom",
        "_attn_implementation_internal": "custom",
    }
    edit_json(bert / "config.json", lambda config: config.update(names_code))
    build(bert).save(bert)
    edit_json(bert / "encoder.json", lambda saved: saved["config"].update(names_code))
    assert type(PretrainedEncoder.load(bert).model) is transformers.BertModel
    edit_json(bert / "config.json", lambda config: config.update(model_type="custom"))
    with pytest.raises(InputError, match="never run"):
        build(bert)
    assert not ran.exists()


def drop_weights(folder, part):
    weights = load_file(folder / "model.safetensors")
    kept = {key: weight.clone() for key, weight in weights.items() if part not in key}
    del weights
    save_file(kept, folder / "model.safetensors", {"format": "pt"})


def test_weights_that_are_never_used_may_be_absent(bert):
    (expected,) = encode(build(bert), ["北京"])
    drop_weights(bert, "pooler")
    assert torch.equal(encode(build(bert), ["北京"])[0], expected)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "config.json").unlink(), "config.json"),
        (lambda f: (f / "model.safetensors").unlink(), "model.safetensors"),
        (lambda f: (f / "model.safetensors").write_text("x"), "Cannot load the encoder in"),
        (lambda f: [p.unlink() for p in f.glob("tokenizer*")], "tokenizer"),
        (lambda f: drop_weights(f, "query"), "lacks 2 of the weights.*query"),
    ],
)
def test_an_incomplete_source_is_refused(bert, damage, message):
    damage(bert)
    with pytest.raises(InputError, match=message):
        build(bert)


def test_a_tokenizer_with_more_pieces_than_the_model_is_refused(bert):
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert)
    tokenizer.add_tokens([f"added{i}" for i in range(400)])
    tokenizer.save_pretrained(bert)
    with pytest.raises(InputError, match="only 400 embeddings"):
        build(bert)


@pytest.mark.parametrize("name", ["bilstn", "no/such/folder"])
def test_an_unknown_name_is_told_what_an_encoder_can_be(name, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=f"'{name}': there is no such file or folder"):
        build(name)


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(MissingExtraError, match=r"pip install.*\[hf\]"):
        build_encoder(str(tmp_path), [], unit="char")
    with pytest.raises(MissingExtraError, match=r"pip install.*\[hf\]"):
        load_encoder("pretrained", tmp_path)
