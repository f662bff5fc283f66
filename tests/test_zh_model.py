"""The ready Chinese model, on model-written and model-labelled sentences."""

import re

import pytest

from chaincrf import Tagger
from tests.cli.running import run
from tests.pages import ROOT, read

FOLDER = ROOT / "models/zh/chaincrf_zh/model"
WORDS = {
    "queries": ["北京 到 上海 的 高铁 几 点 发车", "附近 有 什么 好吃 的 火锅店"],
    "titles": ["华为 手机 壳 防摔", "夏季 新款 连衣裙 碎花 长裙"],
    "chat": ["哈哈哈 你 也 太 搞笑 了 吧", "用 微信 还是 支付宝 付款 😂"],
    "codes": ["订单号 A20240518X 已 发货", "苹果 iPhone15 透明 保护套"],
    "traditional": ["他們 週末 要 去 高雄 看 電影", "這 家 餐廳 的 牛肉麵 很 好吃"],
    "names": ["刘德华 周杰伦 林俊杰", "王小明 、 李华 和 欧阳娜娜"],
    "ambiguous": ["研究 生命 的 起源", "南京市 长江 大桥", "马上 海边 见"],
    "dates": ["2024年 5月 18日 开会"],
}
ENTITIES = {
    "李小芳明天从杭州去深圳参加会议。": {"李小芳": "PER", "杭州": "LOC", "深圳": "LOC"},
    "我在臺北的國立臺灣大學讀書": {"臺北": "LOC", "國立臺灣大學": "ORG"},
    "张三 李四 王五": {"张三": "PER", "李四": "PER", "王五": "PER"},
    "他住在浙江省杭州市": {"浙江省": "LOC", "杭州市": "LOC"},
    "订单A20240518X已发货，请联系support@example.com": {},
}


@pytest.fixture(scope="module")
def zh():
    return Tagger.load(FOLDER)


@pytest.mark.parametrize("kind", WORDS)
def test_it_segments_what_people_type(zh, kind):
    assert [" ".join(zh.segment(x.replace(" ", ""))) for x in WORDS[kind]] == WORDS[kind]


@pytest.mark.parametrize("text", ENTITIES)
def test_it_finds_names(zh, text):
    assert {x["text"]: x["label"] for x in zh.tag([text])[0]["entities"]} == ENTITIES[text]


def test_a_dictionary_joins_words_and_breaks_none(zh):
    mine = zh.with_terms(dictionary=["研究生", "数据湖"], entities={"上海": "CITY"})
    assert mine.segment("研究生命的起源") == ["研究", "生命", "的", "起源"]
    assert mine.segment("研究生的数据湖") == ["研究生", "的", "数据湖"]
    inside, alone = mine.tag(["马上海边见", "上海见"])
    assert "CITY" not in [x["label"] for x in inside["entities"]]
    assert [x["label"] for x in alone["entities"]] == ["CITY"]


def test_search_gives_the_shorter_and_the_longer_words(zh):
    assert {"中国", "科学", "科学院", "中国科学院"} <= {*zh.segment("中国科学院", search=True)}


def test_it_is_the_installed_model_and_is_small(zh):
    assert sum(path.stat().st_size for path in FOLDER.rglob("*")) < 15e6
    assert Tagger.load("zh").tag(ENTITIES.keys()) == zh.tag(ENTITIES.keys())


def test_the_readme_shows_its_real_output(capsys):
    text, shown = re.search(r'echo "(.*)" . chaincrf tag zh .*\n# (.*)', read("README.md")).groups()
    assert run(capsys, "tag", FOLDER, "--format", "text", stdin=text.encode()).out == f"{shown}\n"
