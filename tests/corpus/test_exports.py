"""What annotation tools, shared tasks and pandas write, beyond the samples in `inputs`."""

import csv
import io
import json

import pytest

from chaincrf.corpus import read
from chaincrf.corpus.write import convert
from chaincrf.errors import InputError
from tests.corpus.sample import kinds, lines_of, names, read_text, words

TEXT = "Ada Byrne left Oslo"
FOUND = [("Ada Byrne", "PER"), ("Oslo", "LOC")]
TOKENS, TAGS = TEXT.split(), ["B-PER", "I-PER", "O", "B-LOC"]
SPANS = [(0, 9, "PER"), (15, 19, "LOC")]


def saved(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(rows)
    return stream.getvalue()


@pytest.mark.parametrize(
    "shape",
    [
        lambda a, b, x: {"startOffset": a, "endOffset": b, "tag": x},
        lambda a, b, x: {"start": a, "end": b, "entity": x, "value": "a normal form"},
        lambda a, b, x: {"start_idx": a, "end_idx": b - 1, "type": x, "entity": TEXT[a:b]},
        lambda a, b, x: {"offset": [a, b], "category": x, "mention": TEXT[a:b]},
        lambda a, b, x: {"offset": a, "length": b - a, "category": x},
        lambda a, b, x: {"offsets": [[a, b]], "type": x},
        lambda a, b, x: {"position": {"from": a, "to": b}, "class": x},
        lambda a, b, x: (a, b, x),
    ],
)
@pytest.mark.parametrize("cell", [None, json.dumps, repr])
def test_spans_under_other_keys_in_json_or_a_cell(tmp_path, shape, cell):
    spans = [shape(*span) for span in SPANS]
    if cell:
        text = saved([["text", "entities"], [TEXT, cell(spans)], ['a "b",\nc', ""]])
    else:
        text = lines_of([{"text": TEXT, "entities": spans}, {"text": "a", "entities": []}])
    assert names(read_text(tmp_path, text)) == [FOUND, []]


def quoting(start, stop, text):
    return {"text": TEXT, "spans": [{"start": start, "end": stop, "text": text, "label": "LOC"}]}


def test_a_few_misquoted_spans_are_mended_or_left_out(tmp_path):
    faulty = [quoting(13, 17, "Oslo"), quoting(15, 19, "OSLO."), quoting(15, 19, "Lima")]
    corpus = read_text(tmp_path, lines_of(faulty + [quoting(15, 19, "Oslo")] * 60))
    assert names(corpus)[:4] == [FOUND[1:], FOUND[1:], [], FOUND[1:]]
    assert [(x.count, x.lines) for x in corpus.notices] == [(2, (1, 2)), (1, (3,))]
    with pytest.raises(InputError, match="holds 't Os', not 'Oslo'"):
        read_text(tmp_path, lines_of(faulty[:1] * 9 + [quoting(15, 19, "Oslo")] * 60))


def test_what_a_tool_marks_is_not_gold(tmp_path):
    spans = [{"start": a, "end": b, "label": x} for a, b, x in SPANS]
    records = [
        {"text": TEXT, "spans": spans, "answer": "accept", "_task_hash": 1},
        {"text": TEXT, "spans": spans[:1], "answer": "accept", "_task_hash": 1},
        {"text": "nothing here", "answer": "accept", "_task_hash": 2},
        {"text": TEXT, "spans": [spans[0] | {"answer": "reject"}, spans[1]], "answer": "accept"},
        {"text": TEXT, "spans": spans, "status": "Discarded"},
        {"content": TEXT, "annotation": [], "metadata": {"status": "skipped"}},
    ]
    assert names(read_text(tmp_path, lines_of(records))) == [FOUND, [], FOUND[1:]]


def test_label_studios_spans_under_an_unknown_name_are_not_lost(tmp_path):
    records = [
        {"text": "a", "id": 1, "annotation_id": 1},
        {"text": TEXT, "id": 2, "annotation_id": 2, "mine": SPANS},
    ]
    assert names(read_text(tmp_path, json.dumps(records))) == [[], FOUND]
    assert names(read_text(tmp_path, json.dumps(records), columns="ner=mine")) == [[], FOUND]


def labelled(start, stop, text, type_):
    return [{"start": start, "end": stop, "text": text, "labels": [type_]}]


def test_label_studios_second_set_of_labels_is_read(tmp_path):
    spans = {"label": labelled(0, 9, *FOUND[0]), "place": labelled(15, 19, *FOUND[1])}
    corpus = read_text(tmp_path, json.dumps([{"text": TEXT, "annotation_id": 1, **spans}]))
    assert names(corpus) == [FOUND]


def test_offsets_that_count_cr_lf_in_a_cell(tmp_path):
    spans = json.dumps(labelled(11, 15, *FOUND[1]))
    text = saved([["label", "text"], [spans, "Ada\r\nleft\r\nOslo now"]])
    assert names(read_text(tmp_path, text)) == [FOUND[1:]]


def test_prodigys_answers_on_single_spans_get_a_note(tmp_path):
    record = quoting(15, 19, "Oslo") | {"answer": "accept"}
    text = lines_of(record | {"_view_id": view} for view in ("ner_manual", "ner"))
    assert kinds(read_text(tmp_path, text))["partial"].lines == (2,)


def paddlenlp(*rows):
    cells = (("\x02".join(text), tags.replace(" ", "\x02")) for text, tags in rows)
    return saved([["text_a", "label"], *cells], delimiter="\t")


def test_paddlenlp_puts_the_letter_after_the_type(tmp_path):
    text = paddlenlp(("张三，北京", "P-B P-I O A1-B A1-I"), ("上海李四", "A1-B A1-I P-B P-I"))
    expected = [[("张三", "P"), ("北京", "A1")], [("上海", "A1"), ("李四", "P")]]
    assert names(read_text(tmp_path, text)) == expected
    corpus = read_text(
        tmp_path,
        paddlenlp(
            ("我们去北京", "r-B r-I v-B LOC-B LOC-I"),
            ("他来", "r-B v-B"),
            ("你们看电影", "r-B r-I v-B n-B n-I"),
        ),
    )
    assert (corpus[0].tokens, corpus[0].pos) == (("我们", "去", "北京"), ("r", "v", "LOC"))


def test_paddlenlps_rows_may_hold_pos_tags(tmp_path):
    corpus = read_text(tmp_path, paddlenlp((["我们", "去", "北京"], "r v ns"), ("他来", "r v")))
    assert [x.pos for x in corpus] == [("r", "v", "ns"), ("r", "v")]
    assert words(corpus) == [["我们", "去", "北京"], ["他", "来"]]


BY_TOKEN = {"sentence": [1] * 4, "word": TOKENS, "tag": TAGS}


@pytest.mark.parametrize(
    "text",
    [
        saved([["", "tokens", "tags"], [0, TOKENS, TAGS]], delimiter="\t"),
        saved([["tokens", "tags"], [repr(x).replace(",", "\n") for x in (TOKENS, TAGS)]]),
        saved([["My corpus"], [], ["Tokens", "Tags"], [TOKENS, TAGS]], delimiter=";"),
        saved([["", *BY_TOKEN], *zip(range(4), *BY_TOKEN.values(), strict=True)]),
        saved([["word", "tag"], *zip(TOKENS, ["PER", "PER", "", "LOC"], strict=True), [".", ""]]),
        json.dumps({"columns": ["tokens", "tags"], "index": [0], "data": [[TOKENS, TAGS]]}),
        json.dumps({"0": {"tokens": TOKENS, "tags": TAGS}}),
        json.dumps({name: dict(enumerate(x)) for name, x in BY_TOKEN.items()}),
    ],
)
def test_what_pandas_and_spreadsheets_write(tmp_path, text):
    assert names(read_text(tmp_path, text)) == [FOUND]


def test_an_array_that_numpy_cut_short_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 2: the cell .* is not a whole list"):
        read_text(tmp_path, saved([["tokens", "tags"], ["['a' ... 'b']", "['O' ... 'O']"]]))


def test_quoted_cells_in_tsv(tmp_path):
    tokens = ['"', '5"', "a,b", "\n", "x"]
    rows = [["sentence", "word", "tag"], *([1, x, "O"] for x in tokens)]
    assert words(read_text(tmp_path, saved(rows, delimiter="\t"))) == [tokens]


@pytest.mark.parametrize(
    "marked",
    [
        "<{x}>{text}</{x}>",
        '<ENAMEX TYPE="{x}">{text}</ENAMEX>',
        '<category="{x}">{text}</category>',
        "<START:{x}> {text} <END>",
        "[@{text}#{x}*]",
        "[{text}]({x})",
        "[{x} : {text}]",
        "[{x}]{text}[/{x}]",
        "{{{x}}}{text}{{/{x}}}",
        "【{x}】{text}【/{x}】",
        "«{x}»{text}«/{x}»",
        "[[{x}]]{text}[[/{x}]]",
        "[{x} {text}]",
        '<e id="1" type="{x}">{text}</e>',
        "[{text}]{x}",
        "{{{{{x}:{text}}}}}",
    ],
)
def test_inline_markup(tmp_path, marked):
    first, second = (marked.format(text=text, x=x) for text, x in FOUND)
    corpus = read_text(tmp_path, f"{first} left {second}\nIt rained [1] .\n")
    assert ([x.text for x in corpus], names(corpus)) == ([TEXT, "It rained [1] ."], [FOUND, []])


def test_nested_markup_is_all_kept(tmp_path):
    corpus = read_text(tmp_path, "<ORG><LOC>北京</LOC>大学</ORG>和<ORG>AT&amp;T</ORG>\n")
    assert names(corpus) == [[("北京大学", "ORG"), ("北京", "LOC"), ("AT&T", "ORG")]]


@pytest.mark.parametrize("pair", [("seq.in", "seq.out"), ("a.words.txt", "a.tags.txt")])
def test_paired_files_read_from_either_half(tmp_path, pair):
    (tmp_path / pair[0]).write_text(f"{TEXT} \nIt rained\n")
    (tmp_path / pair[1]).write_text(f"{' '.join(TAGS)}\nO  O")
    assert [names(read(tmp_path / name)) for name in pair] == [[FOUND, []]] * 2
    with pytest.raises(InputError, match="would be overwritten"):
        convert(read(tmp_path / pair[0]), tmp_path / pair[1], "conll")
    (tmp_path / pair[1]).write_text(" ".join(TAGS))
    with pytest.raises(InputError, match="line 2: a sentence with no tags"):
        read(tmp_path / pair[0])


def test_sentence_ends_in_a_column(tmp_path):
    corpus = read_text(
        tmp_path,
        "TOKEN\tNE-COARSE-LIT\tNE-COARSE-METO\tNE-FINE-LIT\tNEL-LIT\tMISC\n"
        "# hipe2022:document_id = a-1\n"
        "Oslo\tB-loc\tB-org\tB-loc.town\tQ585\tNoSpaceAfter\n"
        ".\tO\tO\tO\t_\tEndOfLine|EndOfSentence\n"
        "# segment_iiif_link = _\n"
        "It\tO\tO\tO\t_\t_\nrained\tO\tO\tO\t_\tEndOfSentence\n",
    )
    assert [x.text for x in corpus] == ["Oslo.", "It rained"]
    assert (names(corpus), corpus.tasks) == ([[("Oslo", "loc")], []], ("ner",))


WEBANNO = r"""#FORMAT=WebAnno TSV 3.2
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.lexmorph.type.pos.POS|PosValue
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value
#T_SP=webanno.custom.Mood|
#T_RL=webanno.custom.Link|kind|BT_webanno.custom.Mood

#Text=Oslo Bank\_ 😀Lima-based
#Text=fun
1-1 0-4 Oslo NNP *[1]|*[2] LOC[1]|big\_org[2] _ _ _
1-2 5-10 Bank\_ NNP *[2] big\_org[2] _ _ _
1-3 11-23 😀Lima-based JJ _ _ _ _ _
1-3.1 13-17 Lima _ Q2868 LOC _ _ _
1-4 24-27 fun NN * * * of 1-1
"""
WEBANNO = "".join(x if x[0] == "#" else x.replace(" ", "\t") for x in WEBANNO.splitlines(True))


def test_webanno_with_stacked_untyped_and_sub_token_spans(tmp_path):
    corpus = read_text(tmp_path, WEBANNO)
    assert corpus[0].text == "Oslo Bank_ 😀Lima-based\nfun"
    assert corpus[0].pos == ("NNP", "NNP", "JJ", "NN")
    stacked = [("Oslo Bank_", "big_org"), ("Oslo", "LOC")]
    assert names(corpus) == [[*stacked, ("Lima", "LOC"), ("fun", "NamedEntity")]]
    assert names(read_text(tmp_path, WEBANNO, columns="ner=Mood")) == [[("fun", "Mood")]]


INCEPTION = r"""#FORMAT=WebAnno TSV 3.3
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.lexmorph.type.pos.POS|PosValue
#T_SP=webanno.custom.Thing|negated|type


#Text=Not C:\\new\\t.
1-1 0-3 Not RB[1]|DT[2] _ _
1-1.1 3-3  _ false GAP
1-2 4-12 C:\new\t NN[3] true PATH
1-3 12-13 . . _ _
"""
INCEPTION = "".join(x if x[0] == "#" else x.replace(" ", "\t") for x in INCEPTION.splitlines(True))


@pytest.mark.parametrize("end", ["\n", "\t\n", " \n"])
def test_inceptions_plain_tokens_flags_stacked_tags_and_empty_spans(tmp_path, end):
    corpus = read_text(tmp_path, INCEPTION.replace("\n", end))
    assert (corpus[0].text, corpus[0].pos) == (r"Not C:\new\t.", ("RB", "NN", "."))
    assert names(corpus) == [[(r"C:\new\t", "PATH")]]
    assert {"blank-span", "overlap", "columns"} == kinds(corpus).keys()


@pytest.mark.parametrize("line", ["2\t0\t3\tAda\tPER", "1 0 3 Ada PER"])
def test_a_pubtator_mention_that_cannot_be_placed_is_named(tmp_path, line):
    with pytest.raises(InputError, match=r"line 2: .* is no mention in document 1"):
        read_text(tmp_path, f"1|t|{TEXT}\n{line}\n")


def test_triple_bars_count_a_byte_order_mark(tmp_path):
    corpus = read_text(tmp_path, "去北京|||1    2    LOC|||\n\ufeff去上海|||2    3    LOC|||\n")
    assert names(corpus) == [[("北京", "LOC")], [("上海", "LOC")]]
