"""Lists of terms, as people write and save them."""

import re

import pytest

from chaincrf.corpus.terms import read_term_file
from chaincrf.errors import InputError
from chaincrf.tagger.terms.entity_list import EntityList
from chaincrf.tagger.terms.sources import Compiled, read_dictionary, read_terms
from chaincrf.tagger.text.rules import PLAIN
from chaincrf.tagger.text.units import view_text

TYPES = ["LOC", "MISC", "group"]
TYPED = {"New York": "LOC", "北京": "LOC", "Apollo 11": "MISC"}


def table(row, head=""):
    return head + "".join(row.format(*x, n) + "\n" for n, x in enumerate(TYPED.items(), 1))


def read(tmp_path, text, name="a.txt"):
    (tmp_path / name).write_text(text, "utf-8-sig", newline="")
    return types_of(tmp_path / name)


def types_of(source):
    terms = read_terms(source, TYPES)
    return {word: terms.tags[n] for word, n in zip(terms.words(), terms.tag_of, strict=True)}


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("mark", ["\t", " \t ", ",", ", ", ";", "|", " | ", "，", "；"])
def test_any_delimiter_sets_the_type_apart(tmp_path, caplog, name, mark):
    assert read(tmp_path, table(f"{{}}{mark}{{}}\r"), name) == TYPED and not caplog.text


@pytest.mark.parametrize(
    ("row", "head", "told"),
    [
        ("{} {}", "", ""),
        ("{}: {}", "", ""),
        ("{}：{}", "", ""),
        ("{} - {}", "", ""),
        ('"{}","{}"\n,', "sep=,\n", ""),
        ('"{}", "{}"', "", ""),
        ('"{}"\t"{}"', "", ""),
        ("{}\t{}", "# places, and more\n", ""),
        ("{};{}", "Places\n\nName;Label\n", "named 'Name', 'Label'"),
        ("Q{2},{1},{0},a city", "id,entity_type,实体名称,Remark\n", "'实体名称', 'entity_type'"),
        ("{}\t{}\t{}", "", ""),
    ],
)
def test_a_list_reads_as_people_write_it(tmp_path, caplog, row, head, told):
    assert read(tmp_path, table(row, head)) == TYPED
    assert told in caplog.text and bool(told) == bool(caplog.text)


@pytest.mark.parametrize(
    "lines",
    [
        ["NEW YORK", "Chelsea FC"],
        ["new york", "hong kong", "#MeToo"],
        ["Volkswagen Group", "Tata Group"],
        ["北京", "上海", "云计算", "小米 14", "Apollo 11"],
        ["Apollo 11", "Apollo 13"],
        ["Paris, Texas", "Rome, Italy"],
    ],
)
def test_a_last_word_that_is_no_type_of_the_models_is_the_terms_own(tmp_path, lines):
    assert read(tmp_path, "\n".join(lines)) == dict.fromkeys(lines)


@pytest.mark.parametrize(
    ("text", "expected", "told"),
    [
        ("北京 34488 ns\nAT&T 3 nz\n台中 0\n云 5\n哗 9 o\n",
         {"北京": "ns", "AT&T": "nz", "云": None, "哗": "o"}, "frequency 0, left out: 1 (line 3)"),
        ("希望\tv\t386\tn\t1,960\n", {"希望": "n"}, ""),
        ("希望 v 386 n 960\nZorblat own 5\n", {"希望": "n", "Zorblat": "own"}, ""),
        ("小米 14 MISC\n北京 LOC\n", {"小米 14": "MISC", "北京": "LOC"}, ""),
        ("北京 地名\n云计算\n", {"北京": "地名", "云计算": None}, ""),
        ("Bern\tcapital city\nIbuprofen\tClass 1\nOslo\tloc\n",
         {"Bern": "capital city", "Ibuprofen": "Class 1", "Oslo": "LOC"}, ""),
        ("Paris, Texas, LOC\nBern, LOC\n", {"Paris, Texas": "LOC", "Bern": "LOC"}, ""),
        ("Bern\tLOC\nOslo LOC\nRome\n", {"Bern": "LOC", "Oslo": "LOC", "Rome": None}, ""),
    ],
    ids=range(8),
)  # fmt: skip
def test_each_field_is_used_or_told_of(tmp_path, caplog, text, expected, told):
    assert read(tmp_path, text) == expected
    assert re.search(told.replace("(", r"\(").replace(")", r"\)"), caplog.text)


def test_a_list_may_be_json_records(tmp_path):
    assert read(tmp_path, table('{{"label": "{1}", "pattern": "{0}"}}')) == TYPED


def test_a_csv_may_have_one_column(tmp_path):
    text = 'name\n"Paris, Texas"\nChelsea FC\n'
    assert read(tmp_path, text, "a.csv") == {"Paris, Texas": None, "Chelsea FC": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\n", ": it has no terms"),
        ('{"LOC": ["Paris"]}', ": its records have no key such as term"),
        ('["Paris", "Oslo"]', "'Paris' has no type"),
        ('["Paris"]\nnull', "line 2: None is no array of strings"),
        ("LOC\tParis\nMISC\tAda\n", ": its second column holds no types"),
        ("Paris\tLOC\n\nOslo\n", "line 3: 'Oslo' has no type"),
        ("Paris\tLOC\n\tLOC\n", "line 2: the term ''"),
        ("Paris\tLOC\nParis\tPER\n", "line 2: 'Paris' is listed as 'LOC' and as 'PER'"),
        ("Bern LOC\nChelsea FC\nOslo LOC\n", "line 2: 'Chelsea FC' has no type"),
        ("1\tBern\tLOC\n", "line 1: '1' is followed by 'Bern', 'LOC'"),
        ("Bern,LOC\nParis, Texas,LOC\n", "line 2: 'Paris' is followed by 'Texas', 'LOC'"),
        ("term,type\nParis, Texas,LOC\n", "line 2: more cells than the header"),
        ('Bern,LOC\n"Oslo,LOC\nRome,LOC\n', "line 2: a quote opens a cell"),
        ("".join(f"a{n}\tQ{n}\n" for n in range(101)), "holds no types, but 101"),
        ("Bern\tLOC\nis\tO\n", "line 2: 'O' is a token's tag"),
        ("Bern,S-LOC\n", "line 1: 'S-LOC' is a token's tag"),
        ("x" * 201 + "\tLOC", "line 1: .* over 200 characters"),
        ("".join(f"a{n}\tT{n // 2}\n" for n in range(2002)), "no types, but 1,001"),
    ],
    ids=range(18),
)
def test_a_bad_list_of_entities_is_refused(tmp_path, text, message):
    (tmp_path / "terms").write_text(text)
    with pytest.raises(InputError, match=f"terms.*{message}"):
        EntityList.read(tmp_path / "terms", "word", PLAIN, TYPES)


@pytest.mark.parametrize("unit", ["char", "word"])
def test_a_term_is_found_however_its_spaces_accents_and_apostrophes_were_typed(unit):
    terms = {"New\xa0York": "ＬＯＣ", "Zu\u0308rich": "LOC", "O’Brien": "MISC", "d'Arc": "MISC"}
    text = "New York, Zürich, O'Brien, d’Arc"
    listed, view = EntityList.read(terms, unit, PLAIN, TYPES), view_text(text, unit)
    found = listed.choose(view, listed.matcher.find([view.units])[0], None, [])
    assert [text[x.start : x.stop] for x in found] == text.split(", ")
    assert [x.type for x in found] == ["LOC", "LOC", "MISC", "MISC"]


def test_in_python_terms_may_be_pairs():
    kept = Compiled(types_of)
    rows = [[*pair] for pair in TYPED.items()]
    for terms in (TYPED, TYPED.items(), set(TYPED.items()), iter(TYPED.items()), rows):
        assert kept.get(terms) == TYPED
    rows[0][1] = "misc"
    assert kept.get(rows)["New York"] == "MISC"
    assert kept.get(["Bern", ("Oslo", "LOC")]) == {"Bern": None, "Oslo": "LOC"}
    for terms, message in ([("a", "B-LOC")], "token's tag"), ([("a", "b", "c")], "must be text"):
        with pytest.raises(InputError, match=message):
            kept.get(terms)


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("mark", ["\t", ",", ", ", "，", "|"])
def test_a_dictionary_may_be_a_table(tmp_path, name, mark):
    text = "# words\n词语,词频,词性\n北京,3,ns\nNew York,0,\n".replace(",", mark)
    (tmp_path / name).write_text(text.replace(f"0{mark}", "0"), "utf-8")
    entries = list(read_term_file(str(tmp_path / name), [], is_dictionary=True))
    assert entries == [("北京", 3, "ns", 3), ("New York", 0, None, 4)]


def test_marks_that_few_lines_have_are_part_of_their_words(tmp_path):
    for text, words in (
        ("三个臭皮匠，顶个诸葛亮\n3,000\n", ["三个臭皮匠，顶个诸葛亮", "3,000"]),
        ('word\n"a"\n# 3\nApollo 11\n', ["word", '"a"', "#", "Apollo"]),
        ("云 5 n\n台中\t地名\n北京\t\t3\n", ["云", "台中", "北京"]),
    ):
        (tmp_path / "words").write_text(text, "utf-8")
        assert [*read_dictionary(tmp_path / "words", []).words()] == words


@pytest.mark.parametrize("row", ["{}\t{}", "{},{}", "{} {}"])
def test_a_first_line_that_alone_has_no_type_is_a_title(tmp_path, caplog, row):
    assert read(tmp_path, table(row, "My places\n")) == TYPED
    assert "line 1, 'My places', was skipped as a title" in caplog.text


@pytest.mark.parametrize(
    ("head", "is_kept"),
    [("地名：\n", False), ("自定义词典\n\n", False), ("云计算\n", True)],
)
@pytest.mark.parametrize("fields", ["", " 3 ns"])
def test_a_dictionary_loses_its_first_line_only_on_a_sign_of_a_title(
    tmp_path, head, is_kept, fields
):
    (tmp_path / "words").write_text(f"{head}北京{fields}\n上海{fields}\n", "utf-8")
    words = [*read_dictionary(tmp_path / "words", []).words()]
    assert words == ([head.strip()] if is_kept else []) + ["北京", "上海"]


@pytest.mark.parametrize("head", ["新华词典\n", "云计算\n\n"])
def test_one_sign_of_a_title_is_too_little_in_a_list_of_bare_words(tmp_path, head):
    assert [*read(tmp_path, f"{head}北京\n上海\n")] == [head.strip(), "北京", "上海"]


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize(
    ("head", "kept"),
    [("Weekly report\n\n", []), ("三月导出数据\n\n", []), ("Hong Kong\n", ["Hong Kong"])],
)
def test_a_phrase_above_the_only_gap_in_a_list_is_a_title(tmp_path, caplog, name, head, kept):
    terms = ["New York", "Bern", "北京", "Oslo"]
    assert [*read(tmp_path, head + "\n".join(terms), name)] == kept + terms
    assert ("was skipped as a title" in caplog.text) == (not kept)


def test_a_list_with_gaps_between_its_groups_has_no_title(tmp_path):
    terms = ["New York", "Bern", "Oslo", "Ada", "Bo"]
    assert [*read(tmp_path, "New York\n\nBern\nOslo\n\nAda\nBo\n")] == terms


def test_a_header_may_be_set_apart_by_spaces(tmp_path, caplog):
    assert read(tmp_path, table("{} {}", "Term type\n")) == TYPED and "skipped" in caplog.text


@pytest.mark.parametrize("text", ["1,000 Islands\n9,000 Oaks\n", '["1,000 Islands", "9,000 Oaks"]'])
def test_terms_alone_may_hold_a_number_or_be_an_array(tmp_path, text):
    assert read(tmp_path, text) == {"1,000 Islands": None, "9,000 Oaks": None}
