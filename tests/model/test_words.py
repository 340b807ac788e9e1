import random

import pytest

from asrdata import Segment
from asrdata.model.words import text_by_word, with_words


def test_a_word_belongs_to_the_segment_that_holds_its_midpoint():
    words = [Segment(0.7, 1.1, "a"), Segment(0.9, 1.5, "b"), Segment(1.6, 1.8, "c", "x"), Segment(5, 6, "stray")]
    first, second, third, stray = with_words(
        [Segment(1.5, 3, None, "y"), Segment(1, 2, None, "x"), Segment(0, 1, "A")], words
    )
    assert first == Segment(0, 1, "A", None, (words[0],))
    assert second == Segment(1, 2, "b c", "x", tuple(words[1:3]))
    assert (third.words, stray.words) == ((), (words[3],))


def test_where_speakers_overlap_a_word_goes_to_the_one_whose_text_has_it():
    talk, words = (
        [Segment(0, 9, "So we agree.", "a"), Segment(3, 6, "yes", "b")],
        [Segment(4, 5, "agree"), Segment(4, 5, "yes")],
    )
    assert [each.words for each in with_words(talk, words)] == [(words[0],), (words[1],)]


@pytest.mark.parametrize(("text", "first", "last"), [("Hello world.", "hello", "world"), ("你好世界", "你好", "世界")])
def test_a_word_just_outside_goes_to_the_segment_whose_text_needs_it(text, first, last):
    words = Segment(0.5, 1.1, first), Segment(1.9, 2.3, last), Segment(2.3, 2.6, last)
    own, stray = with_words([Segment(1, 2, text)], words)
    assert (own.text, own.words, stray.words) == (text, words[:2], words[2:])


def test_a_word_far_outside_is_a_segment_of_its_own():
    assert [each.text for each in with_words([Segment(1, 2, "Hello.")], [Segment(5, 6, "hello")])] == [
        "Hello.",
        "hello",
    ]


def parts(text, words):
    timed = tuple(Segment(n, n + 1, word) for n, word in enumerate(words))
    return [part.strip() for part in text_by_word(Segment(0, len(timed), text, None, timed))]


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ('He said, "Go on!"', "he said go on", 'He|said,|"Go|on!"'),
        ("to the coast and to the hotel", "to uh the coast and to the hotel", "to||the|coast|and|to|the|hotel"),
        ("we took the train", "we <unk> the train", "we|took|the|train"),
        ("we, er, took the train", "we took the train", "we, er,|took|the|train"),
        ("a well-known man's cat", "a well known man's cat", "a|well-|known|man's|cat"),
        ("It cost $25 in all.", "it cost twenty five dollars in all", "It|cost|$25|||in|all."),
        ("the theatre", "the a theatre", "the||theatre"),
        ("so it ends", "so it ends now", "so|it|ends|"),
        ("I cannot go", "i can not go", "I|can|not|go"),
        ("好的 OK 我知道了 谢谢", "好的 OK 我 知道 了 谢谢", "好的|OK|我|知道|了|谢谢"),
        ("好的 OK 我知道了 谢谢", "好的 okay 我 知道 了 谢谢", "好的|OK|我|知道|了|谢谢"),
        ("Hi, Bob. Hi, Bob. Hi, Bob.", "hi <unk> hi bob hi bob", "Hi,|Bob.|Hi,|Bob.|Hi,|Bob."),
        ("Press 1. Press one, press one.", "press one press one press one", "Press|1.|Press|one,|press|one."),
        ("今日は、晴れです。", "今日 は えー 晴れ です", "今日|は、||晴れ|です。"),
    ],
)
def test_each_word_gets_its_part_of_the_text(text, words, expected):
    assert parts(text, words.split()) == expected.split("|")


@pytest.mark.parametrize("text", ["bonjour tout le monde", "", "..."])
def test_a_text_that_lacks_most_words_is_not_split(text):
    assert parts(text, ["hello", "all", "le", "world"]) == []


def test_a_long_text_stays_in_step_past_insertions_and_omissions():
    draw, words, expected = random.Random(0), [], []
    text = [f"w{draw.randrange(2000)}" for _ in range(3000)]
    for number, token in enumerate(text):
        if number % 50 == 10:
            words.append("uh")
            expected.append("")
        if 30 <= number % 100 < 37:
            expected[-1] += f" {token}"
        else:
            words.append(token)
            expected.append(token)
    assert parts(" ".join(text), words) == expected
