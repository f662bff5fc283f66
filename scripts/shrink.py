"""Shrink a built-in model for shipping: drop its rarest features, and store its tables in 8 bits.

python scripts/shrink.py MODEL OUT [--megabytes N]
"""

import argparse
import tempfile
from bisect import bisect_left
from pathlib import Path

from chaincrf.tagger.model_folder import read_manifest
from chaincrf.tagger.network.encoders.builtin import BuiltInEncoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.network.storage import load_model, save_model

MOST_SENTENCES = 255


def shrink(source: Path, out: Path, megabytes: float = 14.5) -> int:
    """Write the largest model that fits. Returns how many sentences a feature needed to stay."""
    model, training = load_model(source), read_manifest(source)["training"]

    def write(least: int, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_model(pruned(model, least), folder, training, in_8_bits=True)

    def fits(least: int) -> bool:
        with tempfile.TemporaryDirectory() as name:
            write(least, Path(name))
            return sum(path.stat().st_size for path in Path(name).rglob("*")) <= 1e6 * megabytes

    least = bisect_left(range(MOST_SENTENCES + 1), True, lo=2, key=fits)
    if least > MOST_SENTENCES:
        raise SystemExit(f"{source} does not fit in {megabytes} MB. Its lexicon may be too large.")
    write(least, out)
    return least


def pruned(model: Model, least: int) -> Model:
    """The model without the features that fewer than `least` sentences held."""
    old = model.encoder
    if not isinstance(old, BuiltInEncoder):
        raise SystemExit("Only a bilstm, cnn or linear model can be shrunk.")
    encoder = BuiltInEncoder(old.kind, old.recipe, old.features.pruned(least), old.vectors)
    small = Model(encoder, model.unit, model.info.labels)
    small.inherit(model)
    model_fields = {name: x for name, x in vars(model).items() if not name.startswith("_")}
    vars(small).update(model_fields)  # its words, calibration and rules for text
    return small


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--megabytes", type=float, default=14.5)
    arguments = parser.parse_args()
    least = shrink(arguments.model, arguments.out, arguments.megabytes)
    print(f"kept the features of {least} sentences or more")


if __name__ == "__main__":
    main()
