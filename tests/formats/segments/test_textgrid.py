import pytest

from asrdata.model.segments import Segment
from tests.formats.segments.helpers import read, refused, texts


def textgrid(tiers, short=False):
    """`tiers` has pairs of a name and its entries. An entry of two values is a point."""
    lines = ["xmin = 0", "xmax = 9", "tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, entries) in enumerate(tiers, 1):
        is_point = entries and len(entries[0]) == 2
        kind, items, keys = (
            ("Text", "points", "number mark") if is_point else ("Interval", "intervals", "xmin xmax text")
        )
        lines += [f"  item [{number}]:", f'  class = "{kind}Tier"', f'  name = "{name}"', "  xmin = 0", "  xmax = 9"]
        lines.append(f"  {items}: size = {len(entries)}")
        for place, (*times, label) in enumerate(entries, 1):
            values = zip(keys.split(), [*times, '"' + label.replace('"', '""') + '"'], strict=True)
            lines += [f"  {items} [{place}]:", *(f"    {key} = {value} " for key, value in values)]
    if short:
        lines = [line.split("= ")[-1].removeprefix("tiers? ").strip() for line in lines if not line.endswith(":")]
    return "\n".join(['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *lines])


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\n"), ("utf-8", "\n\n")]
)
def test_a_tier_for_each_speaker(tmp_path, short, encoding, end):
    tiers = [
        ("bell", [(1, "ding")]),
        ("N_SPK1", [(0, 5e-05, ""), (5e-05, 2, '你好 "x"'), (2, 9, " ")]),
        ("quiet", []),
        ("N_SPK2", [(1.5, 3, "two\nlines")]),
    ]
    content = textgrid(tiers, short).replace("\n", end).encode(encoding)
    expected = Segment(5e-05, 2, '你好 "x"', "N_SPK1"), Segment(1.5, 3, "two lines", "N_SPK2")
    assert read(tmp_path, "a.TextGrid", content) == expected


def test_the_tiers_of_a_forced_aligner(tmp_path):
    words, phones = [(0, 1, ""), (1, 2, "hi"), (2, 3, "<eps>"), (3, 4, "you")], [(1, 2, "HH")]
    alone = read(tmp_path / "1", "a.textgrid", textgrid([("words", words), ("phones", phones)]))
    assert [(each.text, each.speaker, len(each.words)) for each in alone] == [("hi", None, 1), ("you", None, 1)]
    tiers = [("x - utterances", [(1, 4, "Hi, you.")]), ("x - words", words), ("x - phones", phones)]
    tiers += [("y - utterances", [(1.2, 2, "Oh!")]), ("y - words", [(1.2, 2, "oh")])]
    both = read(tmp_path / "2", "a.TextGrid", textgrid(tiers))
    assert [(s.text, s.speaker, texts(s.words)) for s in both] == [
        ("Hi, you.", "x", ["hi", "you"]),
        ("Oh!", "y", ["oh"]),
    ]


@pytest.mark.parametrize("short", [False, True])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, short):
    lines = textgrid([("x", [(0, 1, "a"), (1, 2, "b")]), ("y", [(0, 1, "c")])], short).split("\n")
    for kept in range(1, len(lines)):
        assert ": a.TextGrid" in refused(tmp_path, "a.TextGrid", "\n".join(lines[:kept]))


def test_a_bad_time_is_named(tmp_path):
    assert "a.TextGrid line 16: xmin is '-0.5'" in refused(tmp_path, "a.TextGrid", textgrid([("x", [(-0.5, 1, "a")])]))
    content = textgrid([("x", [(0, 1, "a"), (3, 2, "b")])], short=True)
    assert "a.TextGrid: interval 2 of the tier 'x': it ends at 2 s" in refused(tmp_path, "a.TextGrid", content)
