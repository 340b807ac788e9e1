import pickle

from hypothesis import given
from hypothesis import strategies as st

from asrdata.formats.shared.stored_segments import store_segments, stored_segments
from asrdata.model.segments import Segment, by_start
from asrdata.model.timeline import TimeMap
from asrdata.storage.index import open_index


def stored(segments):
    index = open_index(("test", segments), (), (), lambda store, work: {"handle": store_segments(store, segments)})
    return stored_segments(index, index.summary["handle"])


def test_any_stretch_gives_what_the_whole_list_gives():
    turns = [Segment(n * 0.5, n * 0.5 + n % 7, f"w{n}", n % 3) for n in reversed(range(2000))]
    segments = [*turns, Segment(3.0, 900.0, "a long one", "x", (Segment(400.0, 401.0, "long"),))]
    lazy, ordered = stored(segments), sorted(segments, key=by_start)
    assert lazy == ordered
    assert pickle.loads(pickle.dumps(lazy)) == tuple(ordered)

    @given(st.integers(0, 2100), st.integers(1, 100))
    def check(start, length):
        cut = TimeMap.cut(start / 2, length / 2)
        assert cut.segments(lazy) == cut.segments(ordered)

    check()


def test_a_short_stretch_loads_little_even_below_a_long_segment():
    lazy = stored([Segment(0.0, 10_000.0), *(Segment(float(n), n + 1.0) for n in range(10_000))])
    assert 30 < len(list(lazy.between(5000, 5030))) <= 300
    assert list(lazy.between(20_000, 20_030)) == []


def test_no_segments_are_an_empty_tuple():
    assert type(stored([])) is tuple
    assert stored([]) == ()
