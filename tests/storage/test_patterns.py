import pytest
from braceexpand import braceexpand
from hypothesis import given
from hypothesis import strategies as st

import asrdata as ad


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("audio__OP_0..2_CL_.tar", "audio_0.tar audio_1.tar audio_2.tar"),
        ("a_(8..10].tar", "a_8.tar a_9.tar a_10.tar"),
        ("a_<1..2>", "a_1 a_2"),
        ("a_{08..10}", "a_08 a_09 a_10"),
        ("a_{8..010}", "a_008 a_009 a_010"),
        ("a_{0..10..5}", "a_0 a_5 a_10"),
        ("a_{2..0}", "a_2 a_1 a_0"),
        ("{x,y}/a_{0..1}", "x/a_0 x/a_1 y/a_0 y/a_1"),
        ("[x,y]/(old)/a_[0..1]", "x/(old)/a_0 x/(old)/a_1 y/(old)/a_0 y/(old)/a_1"),
        ("{a,b{1..2}}", "a b1 b2"),
        ("{a..c}", "a b c"),
        ("a\\{1..2}", "a\\1 a\\2"),
    ],
)
def test_spellings(pattern, expected):
    assert ad.expand_shards(pattern) == expected.split()


@pytest.mark.parametrize("path", ["data (copy)/a.tar", "x[1]/a<b>.tar", "{000..00f}", "a.json,b.json", "a{b", "a)b{}"])
def test_plain_brackets_stay(path):
    assert ad.expand_shards(path) == [path]


def test_a_folder_that_exists_is_never_expanded(tmp_path):
    folder = tmp_path / "Calls (2019, final) [1..2]"
    folder.mkdir()
    (folder / "x (1,2).tar").touch()
    assert ad.expand_shards(folder / "a_{0..1}") == [f"{folder}/a_0", f"{folder}/a_1"]
    assert ad.expand_shards(folder / "*.tar") == ad.expand_shards(folder / "x (1,2).tar") == [f"{folder}/x (1,2).tar"]


@pytest.mark.parametrize("names", [["a_2", "a_9", "a_10"], ["009", "00a", "010", "0a0"]])
def test_globs_are_sorted(tmp_path, names):
    for name in reversed(names):
        (tmp_path / name).touch()
    assert ad.expand_shards(tmp_path / "*") == [str(tmp_path / name) for name in names]


def test_lists_nest_and_their_items_expand():
    assert ad.expand_shards([["b_{0..1}"], ("a",)]) == ["b_0", "b_1", "a"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("a_{0..99999999999999}", "limit of 1,000,000"),
        ("{a,b}" * 60, "limit of 1,000,000"),
        ("{a," * 5000, "limit of 20"),
        ("/no/such/*.tar", "no file matches"),
        ([], "empty"),
        (None, "expected a path"),
        ({"a", "b"}, "expected a path"),
    ],
)
def test_refusals(pattern, message):
    with pytest.raises(ad.ConfigError, match=message):
        ad.expand_shards(pattern)


def test_a_corpus_may_not_list_a_file_twice():
    with pytest.raises(ad.ConfigError, match=r"more than once: '.*a_1'"):
        ad.shards(["a_{0..1}", "./a_1"])


ranges = st.builds("{{{}..{}}}".format, st.integers(0, 4), st.sampled_from(["0", "3", "04"]))
patterns = st.recursive(
    st.text("ab_", min_size=1, max_size=2) | ranges,
    lambda inner: st.builds(str.__add__, inner, inner) | st.builds("{{{},{}}}".format, inner, inner),
    max_leaves=5,
)


@given(patterns, st.sampled_from(["{", "(", "[", "<", "_OP_"]), st.sampled_from(["}", ")", "]", ">", "_CL_"]))
def test_agrees_with_braceexpand(pattern, opener, closer):
    assert ad.expand_shards(pattern.replace("{", opener).replace("}", closer)) == list(braceexpand(pattern))
