import pytest

from chaincrf.errors import InputError
from tests.corpus.sample import kinds, read_text, words


def row(id_, form, upos="_", xpos="_", misc="_"):
    return f"{id_}\t{form}\t_\t{upos}\t{xpos}\t_\t_\t_\t_\t{misc}\n"


ENGLISH = (
    row(1, "I", "PRON", "PRP")
    + row("2-3", "don't", misc="SpaceAfter=No")
    + row(2, "do", "AUX", "VBP")
    + row(3, "n't", "PART", "RB")
    + row("3.1", "know", "VERB")
    + row(4, "#", "SYM", "NN")
)


@pytest.mark.parametrize("comment", ["", "# text = I don't#\n"])
def test_multiword_tokens_and_empty_nodes_are_not_words(tmp_path, comment):
    corpus = read_text(tmp_path, comment + ENGLISH)
    assert (corpus[0].text, words(corpus)) == ("I don't#", [["I", "do", "n't", "#"]])
    assert corpus[0].offsets == ((0, 1), (2, 4), (4, 7), (7, 8))
    assert (corpus[0].pos, corpus.token_count) == (("PRON", "AUX", "PART", "SYM"), 4)
    assert corpus.notices == ()


def test_a_contraction_that_is_not_its_words_is_spelt_out(tmp_path):
    text = "# text = du pain\n" + row("1-2", "du") + row(1, "de") + row(2, "le") + row(3, "pain")
    corpus = read_text(tmp_path, text)
    assert (corpus[0].text, kinds(corpus)["multiword"].lines) == ("de le pain", (2,))
    assert corpus[0].pos is None


def test_chinese_with_no_word_on_spacing_gets_no_spaces(tmp_path):
    corpus = read_text(tmp_path, row(1, "我们", "PRON") + row(2, "好", "ADJ"))
    assert (corpus[0].text, corpus.tasks) == ("我们好", ("cws", "pos"))


def test_text_that_differs_from_the_words_is_reported(tmp_path):
    corpus = read_text(tmp_path, "# text = Hello\n" + row(1, "Bye", "INTJ"))
    assert (corpus[0].text, kinds(corpus)["text"].count) == ("Bye", 1)


@pytest.mark.parametrize("spec", ["pos=xpos", "pos=5"])
def test_xpos_can_be_chosen(tmp_path, spec):
    assert read_text(tmp_path, ENGLISH, columns=spec)[0].pos == ("PRP", "VBP", "RB", "NN")


def test_xpos_stands_in_for_an_empty_upos(tmp_path):
    assert read_text(tmp_path, row(1, "Go", xpos="VB"))[0].pos == ("VB",)


def test_numbers_that_start_again_end_a_sentence(tmp_path):
    corpus = read_text(tmp_path, ENGLISH + ENGLISH)
    assert (len(corpus), kinds(corpus)["break"].lines) == (2, (7,))


@pytest.mark.parametrize(
    ("last", "message"),
    [(row(6, "x"), "line 7: word 6 follows word 4"), ("5\tx\t_\n", "line 7: .* has 3 columns")],
)
def test_damage_is_named_at_its_line(tmp_path, last, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, ENGLISH + last)


def test_a_multiword_token_is_never_read_as_a_row_of_a_table(tmp_path):
    cut = "".join(line.rpartition("\t")[0] + "\n" for line in ENGLISH.splitlines())
    with pytest.raises(InputError, match=r"line 1: .* has 9 columns"):
        read_text(tmp_path, cut)


def test_other_keys_in_misc_say_nothing_of_spacing_or_entities(tmp_path):
    text = row(1, "take", misc="Gloss=vitamin-B") + row(2, "it", misc="CorrectSpaceAfter=No")
    corpus = read_text(tmp_path, text + row(3, ",", misc="SpaceAfter=No") + row(4, "Al"))
    assert (corpus[0].text, corpus[0].entities) == ("take it ,Al", None)
