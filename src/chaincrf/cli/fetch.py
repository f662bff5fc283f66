"""`chaincrf fetch`"""

import shlex
from pathlib import Path

import click

from chaincrf.errors import InputError


@click.command()
@click.argument("name", required=False)
@click.option("--out", type=Path, help="The folder to fill; data/NAME by default.")
@click.option("--mirror", help="A URL that serves OWNER/REPOSITORY/COMMIT/FILE in GitHub's place.")
def command(name: str | None, out: Path | None, mirror: str | None) -> None:
    """Download an open corpus, and print its credit and licence.

    Without NAME, it lists the corpora.
    """
    from chaincrf.corpus.fetching import SOURCE, catalogue, fetch

    corpora = catalogue()
    if name is None:
        for key, entry in corpora.items():
            print(f"{key:<17}{entry.job} ({entry.licence})")
        return
    if name not in corpora:
        raise InputError(f"no corpus is named {name!r}: choose from {', '.join(corpora)}")
    corpus = corpora[name]
    folder = out or Path("data", name)
    print(f"{name}: {corpus.job}")
    print(f"Credit:  {corpus.credit}")
    limit = " (no commercial use)" if "-NC" in corpus.licence else ""
    print(f"Licence: {corpus.licence}{limit}")
    print(f"Source:  https://github.com/{corpus.repository}/tree/{corpus.commit}", flush=True)
    for path, downloaded in fetch(corpus, folder, mirror or SOURCE):
        print(
            f"  {path}: {'downloaded' if downloaded else 'already there'}, SHA-256 checked",
            flush=True,
        )

    paths = {file.role: str(folder / file.name) for file in corpus.files}
    if "train" in paths:
        tasks = [word for task in corpus.tasks for word in ("--task", task)]
        next_ = ["train", paths["train"], "--dev", paths["dev"], *tasks, "--out", f"{name}-model"]
    else:
        next_ = ["check", paths["dev"], paths["test"]]
    print(f"Next:\n  chaincrf {shlex.join(next_)}")
