"""Texts a second in one process, in `chaincrf tag`, in a pool and on Spark.

    PYTHONPATH=build/spark python benchmarks/scale_out.py FILE

FILE has a text a line, and is repeated to fill --texts. `make check-spark` installs PySpark in
build/spark; without it those rows are left out. Times are wall times of one run, so use a quiet
machine. The command's time includes its start and its output, and the pool's its start. Spark's is
that of a second job, which reads Parquet and discards its results.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from chaincrf import Tagger
from chaincrf.engine.library import own_threads

RECIPE = Path(__file__).resolve().parents[1] / "docs/spark.md"
BATCH = 2000

Jobs = Iterator[tuple[str, int, Callable[[], object]]]


def on_one_machine(model: str, texts: list[str], cores: int, folder: Path) -> Jobs:
    tagger, file = Tagger.load(model), folder / "texts.txt"
    file.write_text("".join(f"{text}\n" for text in texts), "utf-8")

    def in_batches() -> None:
        for start in range(0, len(texts), BATCH):
            tagger.tag(texts[start : start + BATCH])

    def command(threads: int) -> None:
        words = [sys.executable, "-m", "chaincrf", "tag", model, file]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        subprocess.run(words, env=environment, stdout=subprocess.DEVNULL, check=True)

    def in_pool() -> None:
        with multiprocessing.Pool(cores) as pool:
            pool.map(tagger.segment, texts)

    yield "`tagger.tag`", 1, in_batches
    yield "`chaincrf tag`", 1, partial(command, 1)
    yield "`chaincrf tag`", cores, partial(command, cores)
    yield "`tagger.segment`", 1, lambda: list(map(tagger.segment, texts))
    yield "`Pool.map(tagger.segment)`", cores, in_pool


def on_spark(model: str, texts: list[str], cores: int, folder: Path) -> Jobs:
    import pyarrow.parquet
    from pyspark.sql import SparkSession, functions

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    for part in range(cores):
        table = pyarrow.table({"text": texts[part::cores]})
        pyarrow.parquet.write_to_dataset(table, folder / "parts")
    with SparkSession.builder.master(f"local[{cores}]").config(map=settings).getOrCreate() as spark:
        table = spark.read.parquet(str(folder / "parts"))
        code = re.search(r"```python\n(.*?)\ntable = ", RECIPE.read_text("utf-8"), re.S)[1]
        exec(code.replace('"zh"', repr(model)), recipe := {})
        plain = functions.udf(Tagger.load(model).segment, "array<string>")
        for name, udf in (("the recipe", recipe["tag"]), ("`udf(tagger.segment)`", plain)):
            first, second = (
                rows.select(udf("text")).write.format("noop").mode("overwrite")
                for rows in (table.sample(0.05, seed=0), table)
            )
            first.save()
            yield f"Spark, {name}", cores, second.save


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="zh", help="It needs a cws head.")
    parser.add_argument("--texts", type=int, default=50_000)
    arguments = parser.parse_args()
    lines = arguments.file.read_text("utf-8").splitlines()
    texts, cores = list(islice(cycle(lines), arguments.texts)), own_threads()
    os.environ["OMP_NUM_THREADS"] = "1"
    print(f"{len(texts):,} texts of {sum(map(len, texts)) / len(texts):.0f} characters\n")
    print("| How | Cores | Texts a second |\n|---|---|---|")
    with TemporaryDirectory() as folder:
        for jobs in [on_one_machine, on_spark] if find_spec("pyspark") else [on_one_machine]:
            for name, used, job in jobs(arguments.model, texts, cores, Path(folder)):
                began = time.perf_counter()
                job()
                rate = len(texts) / (time.perf_counter() - began)
                print(f"| {name} | {used} | {rate:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
