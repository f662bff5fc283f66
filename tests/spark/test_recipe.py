"""docs/spark.md on PySpark, with two local workers. `make check-spark` installs what it needs."""

import os
import sys

import pytest

from chaincrf import Tagger
from tests import pages
from tests.tagger import toy

sql = pytest.importorskip("pyspark.sql")

TEXTS = ["李华去上海。", None, "", "😀王小明\n喜欢北京。"] * 4


@pytest.fixture(scope="module")
def spark():
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "3",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as made:
            yield made


@pytest.fixture
def recipe(spark, tmp_path):
    def run(texts, model="zh"):
        """The page's names, and the results that it writes for these texts."""
        table = spark.createDataFrame(enumerate(texts), "id int, text string")
        table.write.parquet(str(tmp_path / "texts.parquet"))

        def edit(code):
            for name in ("texts.parquet", "tagged.parquet"):
                code = code.replace(f'"{name}"', repr(str(tmp_path / name)))
            return code.replace('"zh"', repr(str(model)))

        names = pages.run("docs/spark.md", edit)
        rows = spark.read.parquet(str(tmp_path / "tagged.parquet")).orderBy("id").collect()
        assert [row.text for row in rows] == texts
        return names, [row.result.asDict(recursive=True) for row in rows]

    return run


def test_the_results_are_those_of_one_process(recipe, tmp_path_factory):
    model = toy.model_folder(tmp_path_factory, "zh")
    _, found = recipe(TEXTS, model)
    expected = Tagger.load(model).tag([text or "" for text in TEXTS])
    for result in expected:
        del result["text"]
        for entity in result["entities"]:
            entity["score"] = pytest.approx(entity["score"], abs=1e-5)
    assert found == expected and found[0]["entities"]
    assert found[1] == {"entities": [], "tokens": []}


def test_a_batch_may_have_no_text_at_all(recipe):
    assert recipe([None, None])[1] == [{"entities": [], "tokens": []}] * 2


def test_what_the_model_lacks_is_null(recipe, tmp_path):
    made = toy.sentences("zh", 30)
    Tagger.train(made, tmp_path / "model", tasks="cws", encoder="linear", epochs=1)
    _, (found,) = recipe(TEXTS[:1], tmp_path / "model")
    assert found["entities"] is None and {token["pos"] for token in found["tokens"]} == {None}


def test_each_worker_loads_the_model_once(spark, recipe):
    model = recipe(TEXTS)[0]["model"]

    def visit(_):
        model.value.visits = getattr(model.value, "visits", 0) + 1
        return os.getpid(), model.value.visits

    visits = spark.sparkContext.parallelize(range(12), 12).map(visit).collect()
    assert len(set(visits)) == 12 and max(count for _, count in visits) > 1


@pytest.mark.filterwarnings("ignore:Cannot infer the eval type")
def test_a_plain_udf_segments(spark):
    tagger = Tagger.load("zh").with_terms(dictionary=["去上海"])
    texts = [text for text in TEXTS if text is not None]
    table = spark.createDataFrame([(text,) for text in texts], "text string")
    rows = table.select(sql.functions.udf(tagger.segment, "array<string>")("text")).collect()
    assert [row[0] for row in rows] == [tagger.segment(text) for text in texts]
    assert "去上海" in rows[0][0]
