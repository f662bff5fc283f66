"""Fine-tune an encoder for NER with the stock Trainer, under a CRF or a plain softmax.

    python examples/hf_ner.py TRAIN TEST --head crf --out model
    python examples/hf_ner.py TRAIN TEST --head softmax --out baseline
    python examples/hf_ner.py TRAIN TEST --time 20

The files are in any format that `chaincrf check` reads.
"""

import argparse
import re
import statistics
import time
from functools import partial

import torch
from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

from chaincrf import TagSet
from chaincrf.corpus import read
from chaincrf.hf import (
    CRFCollator,
    CRFForTokenClassification,
    CRFPipeline,
    WordAligner,
    create_optimizer,
)

HEADS = ("crf", "softmax")


def parse_options(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("train")
    parser.add_argument("test", help="the file to score on: the dev file, while you tune")
    parser.add_argument("--head", choices=HEADS, default="crf")
    parser.add_argument("--encoder", default="distilbert/distilbert-base-cased")
    parser.add_argument("--out", default="hf-ner", help="the folder to save the model in")
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--lr", type=float, default=5e-5)
    parser.add_argument("--crf-lr", type=float, default=1e-2)
    parser.add_argument(
        "--max-length", type=int, help="truncate texts: the softmax cannot read long ones whole"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--freeze",
        type=int,
        metavar="N",
        help="do not train the embeddings and the N lowest layers",
    )
    parser.add_argument("--bf16", action="store_true", help="train under bfloat16 autocast")
    parser.add_argument(
        "--time", type=int, metavar="STEPS", help="only time this many steps of each head"
    )
    return parser.parse_args(arguments)


def make_trainer(head, options, corpora):
    """The trainer, and each split as the model's inputs."""
    types = {span.type for corpus in corpora.values() for s in corpus for span in s.spans()}
    tagset = TagSet.for_types(sorted(types), "BIO")
    args = TrainingArguments(
        options.out,
        num_train_epochs=options.epochs,
        per_device_train_batch_size=options.batch_size,
        per_device_eval_batch_size=options.batch_size,
        learning_rate=options.lr,
        warmup_steps=0.1,
        weight_decay=0.01,
        train_sampling_strategy="group_by_length",
        bf16=options.bf16,
        use_cpu=not torch.accelerator.is_available(),
        save_strategy="no",
        logging_steps=0.1,
        seed=options.seed,
    )
    set_seed(options.seed)
    tokenizer = AutoTokenizer.from_pretrained(options.encoder)
    if head == "crf":
        model = CRFForTokenClassification.from_encoder(options.encoder, tagset)
    else:
        names = dict(enumerate(tagset.labels))
        model = AutoModelForTokenClassification.from_pretrained(options.encoder, id2label=names)
    if options.freeze is not None:
        freeze(model, options.freeze)
    optimizer = create_optimizer(model, args, crf_lr=options.crf_lr) if head == "crf" else None

    align = WordAligner(model, tokenizer, max_length=options.max_length)
    data = {
        split: [align(s.tokens, tagset.tags(s.spans(), len(s.tokens))) for s in corpus]
        for split, corpus in corpora.items()
    }
    trainer = Trainer(
        model,
        args,
        CRFCollator(tokenizer),
        data["train"],
        processing_class=tokenizer,
        optimizers=(optimizer, None),
        compute_metrics=partial(entity_scores, tagset),
    )
    return trainer, data


def freeze(model, layers):
    for name, weight in model.named_parameters():
        layer = re.search(r"\.layers?\.(\d+)\.", name)
        if ".embeddings." in name or (layer and int(layer[1]) < layers):
            weight.requires_grad_(False)


def entity_scores(tagset, evaluation):
    """Exact-match scores, counted as conlleval does, and the moves that BIO forbids."""
    predictions, labels = evaluation
    if predictions.ndim == 3:  # The softmax gives logits, and the CRF its best tags.
        predictions = predictions.argmax(-1)
    gold = found = right = illegal = 0
    for tags, truth in zip(predictions, labels, strict=True):
        tags, truth = tags[truth != -100], truth[truth != -100]
        spans, true_spans = set(tagset.spans(tags)), set(tagset.spans(truth))
        gold += len(true_spans)
        found += len(spans)
        right += len(spans & true_spans)
        illegal += len(tagset.illegal_moves(tags))
    return {
        "precision": 100 * right / max(found, 1),
        "recall": 100 * right / max(gold, 1),
        "f1": 200 * right / max(gold + found, 1),
        "illegal_moves": illegal,
    }


def train(options, corpora):
    trainer, data = make_trainer(options.head, options, corpora)
    trainer.train()
    trainer.save_model()
    result = trainer.evaluate(data["test"])
    figures = (f"{name} {result[f'eval_{name}']:.1f}" for name in ("precision", "recall", "f1"))
    print(f"test: {', '.join(figures)}, {result['eval_illegal_moves']} illegal moves")
    if options.head == "crf":
        tag = CRFPipeline(trainer.model, trainer.processing_class)
        print(*tag("Watching Star Wars with Emma Stone in New York tonight!"), sep="\n")


def time_steps(options, corpora):
    """Both heads take turns on the same batches, so that noise falls on them alike."""
    trainers = {head: make_trainer(head, options, corpora)[0] for head in HEADS}
    models = {}
    for head, trainer in trainers.items():
        trainer.create_optimizer()
        trainer.current_gradient_accumulation_steps = 1
        models[head] = trainer.accelerator.prepare(trainer.model)
    batches = list(trainers["crf"].get_train_dataloader())
    # From the middle of each of `options.time` equal shares, by length.
    batches.sort(key=lambda batch: batch["input_ids"].numel())
    chosen = [batches[int((i + 0.5) * len(batches) / options.time)] for i in range(options.time)]
    times = {head: [] for head in HEADS}
    # The first step of each allocates its optimizer's state, and is left out.
    for step, batch in enumerate([chosen[0], *chosen]):
        inputs = {name: value for name, value in batch.items() if name != "word_mask"}
        for head in HEADS[:: 1 if step % 2 else -1]:
            trainer, model = trainers[head], models[head]
            start = time.perf_counter()
            loss = trainer.training_step(model, dict(batch if head == "crf" else inputs))
            torch.nn.utils.clip_grad_norm_(model.parameters(), trainer.args.max_grad_norm)
            trainer.optimizer.step()
            model.zero_grad()
            loss.item()  # Waits for an accelerator.
            times[head].append(time.perf_counter() - start)
    for head, seconds in times.items():
        print(f"{head}: {1000 * statistics.mean(seconds[1:]):.0f} ms a step")
    ratios = sorted(a / b for a, b in zip(times["crf"][1:], times["softmax"][1:], strict=True))
    print(
        f"crf / softmax on the same batch: median {statistics.median(ratios):.3f}, "
        f"from {ratios[0]:.3f} to {ratios[-1]:.3f}"
    )


def main(arguments=None):
    options = parse_options(arguments)
    corpora = {split: read(getattr(options, split)) for split in ("train", "test")}
    (time_steps if options.time else train)(options, corpora)


if __name__ == "__main__":
    main()
