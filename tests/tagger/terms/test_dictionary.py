import math
import pickle
from itertools import combinations, pairwise

import pytest

from chaincrf import Tagger
from chaincrf.corpus import Sentence
from chaincrf.corpus.terms import read_term_file
from chaincrf.errors import InputError
from chaincrf.tagger.terms.sources import Compiled, read_dictionary
from chaincrf.tagger.text.units import view_text
from tests.tagger import toy
from tests.tagger.predict.test_documents import eager
from tests.tagger.predict.test_native import random_model

CUTTER = eager("char", joins=False)


@pytest.fixture(scope="module")
def chinese(tmp_path_factory):
    return Tagger.load(toy.model_folder(tmp_path_factory, "zh"))


def found(words, text, **options):
    """The words that a model which would cut everywhere keeps whole."""
    return [word for word in CUTTER.segment(text, dictionary=words, **options) if len(word) > 1]


def test_when_forced_the_leftmost_word_wins_and_then_the_longest():
    words = ["南京", "南京市", "市长", "市长江大", "长江大桥"]
    assert found(words, "南京市长江大桥", force_dictionary=True) == ["南京市", "长江大桥"]
    words, text = ["南京", "京市长江"], "南京市长江"
    assert (found(words, text, force_dictionary=True), found(words, text)) == (
        ["南京"],
        ["京市长江"],
    )


def test_a_listed_word_joins_words_but_does_not_split_one_that_the_model_is_sure_of(chinese):
    text = "李华喜欢图书馆"
    assert chinese.segment(text, dictionary=["李华喜欢"]) == ["李华喜欢", "图书馆"]
    assert chinese.segment(text, dictionary=["欢图"]) == ["李华", "喜欢", "图书馆"]
    assert "欢图" in chinese.segment(text, dictionary=["欢图"], force_dictionary=True)
    with pytest.raises(InputError, match="needs `dictionary`"):
        chinese.tag([text], force_dictionary=True)


def test_a_word_beats_its_listed_parts():
    assert found(["北", "北京", "大学", "北京大学"], "北京大学") == ["北京大学"]


def test_alternatives_and_entropy_are_those_of_all_cuts_with_their_bonuses(tmp_path):
    tagger, text, path = Tagger(random_model("linear", "char")), "李华喜欢北京", tmp_path / "words"
    path.write_text("李\n华喜\n华喜欢北\n北京\n喜欢 0\n", "utf-8")
    model = tagger._predictor
    scores = model.emissions([view_text(text, "char")], ("cws",))["cws"][0].tolist()
    moves, first, last = (x.tolist() for x in model.moves["cws"])

    def cuts(start, stop):
        for count in range(stop - start):
            for inner in combinations(range(start + 1, stop), count):
                yield [*pairwise([start, *inner, stop])]

    def places(words):
        return [x for a, b in words for x in ([3] if b == a + 1 else [0, *[1] * (b - a - 2), 2])]

    def inside(words):
        own = places(words)
        emitted = sum(scores[at][x] for at, x in enumerate(own, words[0][0]))
        return emitted + sum(moves[a][b] for a, b in pairwise(own))

    def framed(words):
        """With what single characters at the ends can gain from the moves around the words."""
        own, (start, _), (_, stop) = places(words), words[0], words[-1]
        before = [first] if start == 0 else moves[2:]
        after = [last] if stop == len(text) else [[row[x] for row in moves] for x in (0, 3)]
        entering, leaving = max(x[3] - x[0] for x in before), max(x[3] - x[2] for x in after)
        return inside(words) + entering * (own[0] == 3) + leaving * (own[-1] == 3)

    weights = {}
    for words in cuts(0, len(text)):
        total = first[places(words)[0]] + inside(words) + last[places(words)[-1]]
        for a, b in words:
            cost = max(map(framed, cuts(a, b))) - framed([(a, b)])
            if text[a:b] in ("李", "华喜欢北", "北京"):
                total += cost + 1.5 + (b - a) - 3 * cost / (cost + 3)
            elif text[a:b] == "华喜":  # It lies inside a longer match.
                total += cost + 0.2
        if "喜欢" not in (key := tuple(text[a:b] for a, b in words)):
            weights[key] = math.exp(total)
    expected = {key: weight / sum(weights.values()) for key, weight in weights.items()}
    (result,) = tagger.tag([text], dictionary=path, tasks="cws", top_k=40, entropy=True)
    ranked = {tuple(x["text"] for x in y["tokens"]): y["score"] for y in result["alternatives"]}
    assert ranked == pytest.approx(expected, rel=1e-3)
    entropy = -sum(p * math.log(p) for p in expected.values())
    assert result["entropy"]["cws"] == pytest.approx(entropy, rel=1e-3)
    assert tuple(tagger.segment(text, dictionary=path)) == max(expected, key=expected.get)


@pytest.mark.parametrize("kind", [set, list, dict])
def test_a_collection_that_changes_between_calls_is_read_again(kind):
    words = kind({"北京": 1})
    assert found(words, "北京上海") == ["北京"]
    words.clear()
    words.extend(["上海"]) if kind is list else words.update({"上海": 1})
    assert found(words, "北京上海") == ["上海"]


@pytest.mark.parametrize("is_forced", [False, True])
def test_a_tagger_holds_its_lists_through_a_pickle(chinese, is_forced):
    words, text = {"喜欢图书馆", "华去"}, "李华去北京。朋友喜欢图书馆"
    options = {"dictionary": words, "force_dictionary": is_forced, "entities": {"朋友": "KIN"}}
    expected, plain = chinese.tag([text], **options), chinese.tag([text])
    holder = chinese.with_terms(dictionary=words, force_dictionary=is_forced)
    holder = holder.with_terms(entities=options["entities"])
    words.clear()
    for tagger in (holder, pickle.loads(pickle.dumps(holder))):
        assert tagger.tag([text]) == expected != plain
        assert tagger.segment(text) == [x["text"] for x in expected[0]["tokens"]]
        assert "图书馆" in tagger.segment(text, dictionary=["北京"])
        assert tagger.evaluate([Sentence.from_tokens(["喜欢图书馆"], pos=["X"])])["cws"]["f1"] == 1
    assert chinese.tag([text]) == plain


def test_search_adds_the_words_inside_a_word_but_no_chance_match(chinese):
    words = ["喜欢图书馆", "书馆", "书"]
    found = chinese.segment("喜欢图书馆", dictionary=words, search=True)
    assert found == ["喜欢", "喜欢图书馆", "图书馆", "书馆"]
    assert chinese.segment("李华去北京", dictionary=["华去"], search=True) == ["李华", "去", "北京"]
    assert chinese.segment(" ", search=True) == []


def test_search_adds_the_words_across_others_and_those_inside_these():
    model = random_model("linear", "char")
    model.words = dict.fromkeys(["中国科学院", "科学院", "学院", "院士"], 2)
    tagger, text = Tagger(model), "中国科学院士兵"
    options = {"dictionary": ["中国", "科学", "院", "士兵"], "force_dictionary": True}
    expected = ["中国", "中国科学院", "科学", "科学院", "学院", "院", "士兵"]
    assert tagger.segment(text, search=True, **options) == expected


def test_a_longer_word_does_not_reach_past_the_end():
    assert found(["北京", "北京大学"], "去北京") == ["北京"]


def test_no_word_is_found_inside_a_latin_word_or_a_number():
    assert found(["AI", "5G"], "RAID和AI的25G与5G") == ["AI", "5G"]


def test_words_are_folded_as_the_text_is():
    assert found(["ＡＩ芯片"], "AI芯片") == ["AI芯片"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_may_give_frequencies_and_tags(tmp_path, encoding):
    path = tmp_path / "words.txt"
    path.write_text("云计算 5\r\n\r\n创新办 3 i\n凯特琳 nz\n台中\tPROPN\n自然", encoding=encoding)
    text = "云计算创新办凯特琳台中自然"
    assert found(path, text) == ["云计算", "创新办", "凯特琳", "台中", "自然"]


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("New York", ("New York", None, None)),
        ("new york", ("new york", None, None)),
        ("Edu Trust认证 2000", ("Edu Trust认证", 2000, None)),
        ("hong kong 10", ("hong kong", 10, None)),
        ("hong kong 10 ns", ("hong kong", 10, "ns")),
        ("Windows 10 Pro", ("Windows 10 Pro", None, None)),
        ("iPhone 6 3 nz", ("iPhone 6", 3, "nz")),
        ("2008 5", ("2008", 5, None)),
        ("攻城狮 nz 1024", ("攻城狮", 1024, "nz")),
        ("希望 v 386 n 960 vn 25", ("希望", 960, "n")),
        ("欧阳 nr1 0", ("欧阳", 0, "nr1")),
        ("台中 PROPN", ("台中", None, "PROPN")),
        ("台中 PROPN 3", ("台中", 3, "PROPN")),
        ("台中 3 NR", ("台中", 3, "NR")),
        ("new york\tNR\t3", ("new york", 3, "NR")),
    ],
)
def test_a_line_reads_as_in_jieba_or_hanlp(tmp_path, line, entry):
    (tmp_path / "words").write_text(line, "utf-8")
    assert [*read_term_file(str(tmp_path / "words"), ["PROPN"], is_dictionary=True)] == [
        (*entry, 1)
    ]


def test_a_csv_has_commas_between_its_fields(tmp_path):
    (tmp_path / "words.csv").write_text("New York,ns,3\n", encoding="utf-8")
    assert found(tmp_path / "words.csv", "去New York") == ["New York"]


def test_a_hanlp_line_may_have_the_users_own_tag(tmp_path):
    (tmp_path / "words").write_text("青禾大学 ORG 9\n蓝鸢 品牌 9\n周木野 userDefine 5\n", "utf-8")
    assert found(tmp_path / "words", "周木野在青禾大学用蓝鸢") == ["周木野", "青禾大学", "蓝鸢"]


@pytest.mark.parametrize("word", ["", " a", "a\nb", 3])
def test_what_is_no_word_is_refused(word):
    with pytest.raises(InputError, match="white space"):
        found([word], "")


def test_it_is_compiled_again_only_when_it_has_changed(tmp_path):
    kept, path, words = Compiled(lambda source: object()), tmp_path / "words", ["北京"]
    path.write_text("北京", encoding="utf-8")
    first = kept.get(path), kept.get(words)
    assert (kept.get(str(path)), kept.get(words)) == first
    path.write_text("北京\n上海", encoding="utf-8")
    words.append("上海")
    for source in (path, words):
        assert kept.get(source) not in first and found(source, "上海") == ["上海"]


def test_a_tag_becomes_the_pos_and_frequency_0_cuts_the_word(tmp_path, tmp_path_factory):
    tagger, path = Tagger.load(toy.model_folder(tmp_path_factory, "zh")), tmp_path / "words"
    path.write_text("朋友 VERB\n喜欢 5 v\n图书馆 0\n北京 n 0\n去 0\nNew York 2 PROPN\n", "utf-8")
    text = "朋友喜欢图书馆。李华去北京New York"
    before, after = (
        {token["text"]: token["pos"] for token in tagger.tag([text], dictionary=words)[0]["tokens"]}
        for words in (None, path)
    )
    assert (before["朋友"], after["朋友"], after["New York"]) == ("NOUN", "VERB", "PROPN")
    assert {"图书馆", "北京"} <= before.keys() - after.keys()
    assert {"喜欢", "去", "北", "京"} <= after.keys()


@pytest.mark.parametrize("mark", [",", ";"])
def test_a_csv_reads_as_a_spreadsheet_writes_it(tmp_path, mark):
    path = tmp_path / "words.csv"
    text = "hong kong,,\n台中,n,0.0\n,,\n北京,v,2E+1,n,3.0E+1\n"
    path.write_text(text.replace(",", mark), "utf-8")
    terms = read_dictionary(path, ["n", "v"])
    assert [terms.tags[n] if n >= 0 else "banned" for n in terms.tag_of] == [None, "banned", "n"]
    assert found(path, "hong kong台中北京") == ["hong kong", "北京"]


@pytest.mark.parametrize("row", [",n,3", '"北\n京",n,3', '"' + "北" * 140_000], ids=range(3))
def test_a_csv_row_without_a_word_is_refused(tmp_path, row):
    (tmp_path / "words.csv").write_text(row, "utf-8")
    with pytest.raises(InputError, match=r"dictionary word|line 1"):
        found(tmp_path / "words.csv", "")


def test_an_empty_file_gives_a_note(tmp_path, caplog):
    (tmp_path / "words").touch()
    assert found(tmp_path / "words", "北京") == [] and "has no words" in caplog.text


def test_segment_matches_in_the_normal_form_as_tag_does(chinese):
    for words in (["喜歡圖書館"], ["喜欢图书馆"]):
        for text in ("喜歡圖書館", "喜欢图书馆"):
            assert chinese.segment(text, dictionary=words) == [text]
    assert found(["AI"], "ＲＡＩＤ和ＡＩ") == ["ＡＩ"]


@pytest.mark.parametrize("options", [{}, {"entropy": True}], ids=["native", "reference"])
def test_a_word_of_the_models_lexicon_is_not_counted_twice(tmp_path, options):
    def words(lexicon):
        data = toy.sentences("zh", 24)
        settings = {"encoder": "linear", "epochs": 1, "head_lr": 0.001, "overwrite": True}
        tagger = Tagger.train(data, tmp_path, tasks="cws", lexicon=lexicon, **settings)
        (found,) = tagger.tag(["甲乙丙丁戊"], dictionary=["甲乙丙", "丙丁"], **options)
        return [token["text"] for token in found["tokens"]]

    # The model is nearly untrained, so the larger bonus decides.
    assert "甲乙丙" in words(["甲乙", "甲乙丙子", "乙丙"])
    assert "丙丁" in words(["甲乙", "甲乙丙", "乙丙"])


def test_a_dictionary_is_weighed_against_the_lexicon_in_use_however_they_are_given(tmp_path):
    settings = {"encoder": "linear", "epochs": 1, "head_lr": 0.001, "lexicon": ["甲乙"]}
    tagger = Tagger.train(toy.sentences("zh", 24), tmp_path, tasks="cws", **settings)
    texts, words, terms = (
        ["甲乙丙丁戊"],
        {"dictionary": ["甲乙丙", "丙丁"]},
        {"lexicon": ["甲乙丙"]},
    )
    expected = tagger.with_terms(**words, **terms).tag(texts)
    assert expected != tagger.tag(texts, **words)
    assert tagger.tag(texts, **words, **terms) == expected
    for first, second in ((words, terms), (terms, words)):
        assert tagger.with_terms(**first).tag(texts, **second) == expected
        assert tagger.with_terms(**first).with_terms(**second).tag(texts) == expected
