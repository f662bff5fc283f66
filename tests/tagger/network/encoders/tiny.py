"""Tiny Hugging Face models with random weights, each saved in a folder with a tokenizer."""

import json
import string

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

WINDOW = 24
SPECIALS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
CHINESE = "北京上海年在我他去了住的大学，。"
WORDS = ["the", "New", "York", "river", "2008", "北京", "上海"]
ALPHABET = [*string.ascii_lowercase, *string.digits, *".,[]", *CHINESE]
VOCABULARY = [*SPECIALS, *ALPHABET, *(f"##{c}" for c in ALPHABET), "the", "new", "2008"]


def wordpiece():
    """Like that of bert-base-chinese: it keeps case, but has no capitals."""
    ids = {piece: index for index, piece in enumerate(VOCABULARY)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.enable_truncation(8)  # Many published tokenizers are saved so.
    return tokenizer


def byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([*WORDS, *(f" {word}" for word in WORDS)], trainer)
    tokenizer.post_processor = processors.RobertaProcessing(
        ("[SEP]", 2), ("[CLS]", 0), add_prefix_space=False
    )
    return tokenizer


def sentencepiece():
    pieces = [*SPECIALS, "▁", *ALPHABET, *WORDS, "▁the", "▁New"]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=3))
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    return tokenizer


def unframed():
    tokenizer = byte_level()
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    return tokenizer


def save_fast(make):
    def save(folder):
        roles = dict(zip(["cls", "pad", "sep", "unk"], SPECIALS, strict=True))
        tokens = {f"{role}_token": token for role, token in roles.items()}
        backend = make()
        transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **tokens).save_pretrained(
            folder
        )

    return save


def save_without_offsets(folder):
    (folder / "vocab.txt").write_text("\n".join([*VOCABULARY, "[MASK]"]), encoding="utf-8")
    config = {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "basic"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


SIZES = {
    "vocab_size": 400,
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "pad_token_id": 1,
}
BERT = {**SIZES, "intermediate_size": 32, "max_position_embeddings": WINDOW}
FUNNEL = {
    "vocab_size": 400,
    "block_sizes": [1, 1, 1],
    "num_decoder_layers": 1,
    "d_model": 32,
    "n_head": 2,
    "d_head": 16,
    "d_inner": 32,
    "architectures": ["FunnelModel"],
}
KINDS = {
    "bert": ("bert", BERT, save_fast(wordpiece)),
    "roberta": ("roberta", {**BERT, "max_position_embeddings": WINDOW + 2}, save_fast(byte_level)),
    "sentencepiece": ("albert", {**BERT, "embedding_size": 8}, save_fast(sentencepiece)),
    "no-offsets": ("bert", BERT, save_without_offsets),
    "leaks-padding": ("convbert", {**BERT, "embedding_size": 32}, save_fast(wordpiece)),
    "pools": ("funnel", FUNNEL, save_fast(wordpiece)),
    "has-decoder": ("t5", {**SIZES, "d_ff": 32, "d_kv": 8}, save_fast(sentencepiece)),
    "no-specials": ("gpt2", {**SIZES, "n_positions": WINDOW}, save_fast(unframed)),
}
# These differ from the above only inside the model, so only the tests of exporting use them.
MORE_KINDS = {
    "xlm-roberta": ("xlm-roberta", KINDS["roberta"][1], save_fast(sentencepiece)),
    "distilbert": ("distilbert", {**BERT, "hidden_dim": 32}, save_fast(wordpiece)),
}


def save_tiny(kind, folder, **other_sizes):
    model_type, sizes, save_tokenizer = (KINDS | MORE_KINDS)[kind]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **sizes | other_sizes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    save_tokenizer(folder)
    return folder
