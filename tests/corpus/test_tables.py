"""Column files, CSV and TSV."""

import pytest

from chaincrf.errors import InputError
from tests.corpus.sample import ENGLISH, columns, kinds, names, read_text, words

ROWS = "Ann\tB-PER\nsaw\tO\nRome\tB-LOC\n\nWe\tO\nleft\tO\n"


@pytest.mark.parametrize("token", ["\u2028", "\x85", "\xa0", "\u3000", "\x0c", "#", '"', '""', "O"])
@pytest.mark.parametrize("delimiter", ["\t", " "])
def test_odd_tokens_stay_tokens(tmp_path, token, delimiter):
    corpus = read_text(tmp_path, f"{token}\tO\n{ROWS}{token}\tO\n".replace("\t", delimiter))
    assert words(corpus) == [[token, "Ann", "saw", "Rome"], ["We", "left", token]]
    assert corpus[1].line == 6


@pytest.mark.parametrize("row", [" \tO", "  O", " O"])
def test_a_space_can_be_a_token(tmp_path, row):
    text = f"北 B-LOC\n京 I-LOC\n{row}\n好 O\n"
    corpus = read_text(
        tmp_path,
        text.replace(" B", "\tB").replace(" I", "\tI").replace("好 ", "好\t")
        if "\t" in row
        else text,
    )
    assert corpus[0].text == "北京 好"


def test_tabs_keep_a_token_that_holds_a_space(tmp_path):
    assert words(read_text(tmp_path, "New York\tB-LOC\n" + ROWS))[0][0] == "New York"


def test_tabs_and_spaces_may_be_mixed(tmp_path):
    assert words(read_text(tmp_path, ROWS.replace("saw\t", "saw  ")))[0] == ["Ann", "saw", "Rome"]


def test_a_text_comment_gives_the_spacing(tmp_path):
    corpus = read_text(tmp_path, "# text = Ann's  cat\nAnn\tB-PER\n's\tO\ncat\tO\n")
    assert (corpus[0].text, corpus[0].offsets) == ("Ann's  cat", ((0, 3), (3, 5), (7, 10)))


def test_skipped_lines_are_reported(tmp_path):
    corpus = read_text(tmp_path, "Our corpus of news\n\n# draft two\n" + ROWS)
    assert "line 1, 'Our corpus of news'" in kinds(corpus)["title"].message
    assert kinds(corpus)["comment"].lines == (3,)


def test_joined_files_repeat_their_header_and_mark(tmp_path):
    corpus = read_text(tmp_path, 2 * f"\ufeffword\ttag\n{ROWS}")
    assert words(corpus) == 2 * [["Ann", "saw", "Rome"], ["We", "left"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS.replace("saw\tO", "saw"), "line 2: 'saw' has 1 column where the other rows have 2"),
        (ROWS.replace("Ann\tB-PER", "Ann"), "line 1: 'Ann' has 1 column"),
        (ROWS.replace("saw\tO", "#saw"), "line 2: '#saw' has 1 column"),
        (ROWS.replace("saw\tO", "saw\t"), "line 2: 'saw' has no tag"),
        (ROWS.replace("saw\tO", "\tO"), "line 2: a token is empty"),
        (ROWS.replace("saw\tO", "saw\t0"), "line 2: the tag '0' of 'saw'"),
        (ROWS.replace("Ann\tB-PER", "Ann\tLOC"), "line 1: the tag 'LOC' of 'Ann'"),
        (ROWS.replace("left\tO", "left\tO\tO"), "line 6: .* has 3 columns"),
        (ROWS.replace("\t", " ").replace("Rome", "New York"), "line 3: .*needs tabs"),
        (ROWS + "a\tS-X\nb\tB-X\nc\tE-X\nd\tU-X\n", "line 10: the tag 'U-X' does not fit BIOES"),
        ("Ann\tB-PER\tB-PER\nsaw\tO\tB-LOC\n", "columns 2 and 3 .* columns='ner=2'"),
        ("Ann\t1\nsaw\t0\nRome\t3\n", "line 1: the tags are integers.* labels="),
        ("Ann 1\nsaw 0\nRome 3\n", "line 1: the tags are integers.* labels="),
        ('sentence,word,tag\n1,",O\n1,b,O\n2,c,O\n', "line 2: a quote opens a cell"),
        ("sentence,word,tag\n1,a,O\n1,,,O\n2,c,O\n", "line 3: .* has 4 columns"),
        ("sentence,word,tag\n", "no sentences"),
        ("text,label\nI liked this film a lot,POS\nIt was far too long,NEG\n", "whole sentences"),
        ("今天的天气真是非常好啊朋友们\t1\n这部电影实在是太难看了吧\t0\n", "whole sentences"),
        (
            "Ann saw Rome\nB-PER O B-LOC\n\nWe left\nO O\n\nHi\nO\n",
            "holds tags, but not in regular columns",
        ),
        ("Ann saw Rome\tB-PER O\nWe left it\tO O O\n", "line 1: 2 tags for 3 tokens"),
        ("", "no sentences"),
    ],
)
def test_a_fault_is_named_at_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=f"corpus.*{message}"):
        read_text(tmp_path, text)


@pytest.mark.parametrize("spec", ["token,_,ner", "ner=3", "token=1,ner=-1", "1,3", "ner=Second"])
def test_columns_settles_two_layers_of_tags(tmp_path, spec):
    corpus = read_text(
        tmp_path, "Form\tFirst\tSecond\nAnn\tB-PER\tO\nRome\tO\tB-LOC\nis\tO\tO\n", columns=spec
    )
    assert names(corpus) == [[("Rome", "LOC")]]


@pytest.mark.parametrize(
    ("spec", "message"),
    [("ner=7", "columns are 1 to 2"), ("ner=Tag", "column 'Tag'"), ("colour=1", "no role")],
)
def test_a_bad_columns_option_is_explained(tmp_path, spec, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, ROWS, columns=spec)


def test_labels_name_integer_tags(tmp_path):
    (tmp_path / "labels.txt").write_text("O\nB-PER\nI-PER\n")
    for labels in ("O,B-PER,I-PER", ["O", "B-PER", "I-PER"], str(tmp_path / "labels.txt")):
        corpus = read_text(tmp_path, "Ann\t1\nLee\t2\nleft\t0\n", labels=labels)
        assert names(corpus) == [[("Ann Lee", "PER")]]
    with pytest.raises(InputError, match="line 2: the tag 2 has no name"):
        read_text(tmp_path, "Ann\t1\nLee\t2\nleft\t0\n", labels="O,B-PER")


def test_illegal_moves_are_repaired_and_counted(tmp_path):
    text = ROWS + "Bo\tI-PER\nLi\tI-PER\nOslo\tI-LOC\n"
    corpus = read_text(tmp_path, text)
    assert names(corpus)[1] == [("Bo Li", "PER"), ("Oslo", "LOC")]
    assert (kinds(corpus)["illegal-move"].count, kinds(corpus)["illegal-move"].lines) == (2, (7, 9))
    assert names(read_text(tmp_path, text, strict=True))[1] == []


def test_iob1_is_no_heap_of_errors(tmp_path):
    corpus = read_text(tmp_path, "Ann\tI-PER\nBo\tB-PER\nin\tO\nNew\tI-LOC\nYork\tI-LOC\n")
    assert (corpus.scheme, corpus.notices) == ("IOB1", ())
    assert names(corpus) == [[("Ann", "PER"), ("Bo", "PER"), ("New York", "LOC")]]


@pytest.mark.parametrize(
    ("tags", "scheme"),
    [
        ("B-LOC E-LOC O S-PER", "BIOES"),
        ("B-LOC L-LOC O U-PER", "BILOU"),
        ("b_LOC I_LOC o B-PER", "BIO"),
        ("LOC-B LOC-I O PER-B", "BIO"),
        ("B-LOC I-LOC _ B-PER", "BIO"),
        ("LOC LOC O PER", "IO"),
    ],
)
def test_every_spelling_gives_the_same_entities(tmp_path, tags, scheme):
    pairs = zip(["New", "York", "greets", "Ann"], tags.split(), strict=True)
    corpus = read_text(
        tmp_path, "".join(f"{word}\t{tag}\n" for word, tag in pairs) + "\nhi\t" + tags.split()[2]
    )
    assert (names(corpus), corpus.scheme) == ([[("New York", "LOC"), ("Ann", "PER")], []], scheme)


def test_a_sentence_column_outranks_blank_rows(tmp_path):
    text = "doc,sentence,word,tag\na,1,Ann,B-PER\n,,,\na,1,left,O\nb,1,Bo,B-PER\n"
    assert words(read_text(tmp_path, text)) == [["Ann", "left"], ["Bo"]]


def test_format_conll_keeps_quotes(tmp_path):
    text = ROWS + '""""\tO\n'
    assert words(read_text(tmp_path, text))[1][-1] == '"'
    assert words(read_text(tmp_path, text, format="conll"))[1][-1] == '""""'


def test_a_column_of_annotators_is_no_pos_layer(tmp_path):
    corpus = read_text(tmp_path, columns(ENGLISH, "{n}\t{word}\t{ner}\t-\tlin"))
    assert corpus.tasks == ("ner",)


def test_missing_sentence_breaks_are_reported(tmp_path):
    assert kinds(read_text(tmp_path, "Ann\tB-PER\nsaw\tO\n" * 1500))["long-sentence"].count == 1


@pytest.mark.parametrize(
    "text", ["word,tag\nAnn,B-PER\nleft,O\n", "sent,word,tag\n,Ann,B-PER\n,left,O\n"]
)
def test_a_table_with_no_sentence_ids_is_reported(tmp_path, text):
    assert "one sentence" in kinds(read_text(tmp_path, text))["break"].message


def test_a_sentence_id_is_the_same_however_it_is_spaced(tmp_path):
    assert len(read_text(tmp_path, "sent,word,tag\nS\xa01,Ann,B-PER\nS 1,left,O\n")) == 1


@pytest.mark.parametrize("other", ["per", "ＰＥＲ", "PER."])
def test_labels_that_look_alike_are_reported(tmp_path, other):
    assert other in kinds(read_text(tmp_path, f"{ROWS}Bo\tB-{other}\n"))["look-alike"].message


@pytest.mark.parametrize("title", ["Training data", "Wort Wortart", "甲 乙"])
def test_a_title_above_pos_tags_is_no_token(tmp_path, title):
    corpus = read_text(tmp_path, f"{title}\nAnn NNP\nleft VBD\nBo NNP\nran VBD\n")
    assert (words(corpus), "title" in kinds(corpus)) == ([["Ann", "left", "Bo", "ran"]], True)


def test_a_word_in_a_title_names_no_column(tmp_path):
    assert names(read_text(tmp_path, "NER export\n" + ROWS))[0] == [("Ann", "PER"), ("Rome", "LOC")]


def test_pos_tags_of_an_unknown_set(tmp_path):
    corpus = read_text(tmp_path, "The det\ndog noun\n\nA det\ncat noun\n")
    assert [x.pos for x in corpus] == [("det", "noun")] * 2


def test_a_byte_order_mark_with_a_tag_is_a_token(tmp_path):
    assert words(read_text(tmp_path, ROWS + "\ufeff\tO\n"))[1] == ["We", "left", "\ufeff"]


def test_latin_letters_beside_bmes_tags_are_the_tokens(tmp_path):
    text = "O\tB\tB-PER\nz\tE\tI-PER\ni\tB\tO\ns\tE\tO\na\tS\tO\n\n" * 6
    assert words(read_text(tmp_path, text))[0] == ["Oz", "is", "a"]
