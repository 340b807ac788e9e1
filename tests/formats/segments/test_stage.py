import gzip
import json
import pickle
import shutil

import fsspec
import pytest
from torch.utils.data import DataLoader

import asrdata as ad
from asrdata.formats.segments import catalog
from asrdata.model.segments import LazySegments, Segment
from tests.corpus import RATE, encode, noise, one_shard, row, wav
from tests.formats.segments.helpers import attach, clip, rttm, srt, texts, write


def said(paths, *samples, **options):
    return [" ".join(texts(each)) for each in attach(paths, *samples, **options)]


def test_any_mix_of_files_folders_and_patterns(tmp_path):
    files = {"x/a.en-US.srt": srt("A"), "x/deep/b.wav.srt.gz": gzip.compress(srt("B").encode()), "x/notes.txt": "no"}
    files |= {
        "y/all.stm": "c.flac 1 s 0 1 C\nd 1 s 0 1 D\n",
        "y/c.flac": "",
        "e.1.srt": srt("E"),
        "cafe\u0301.srt": srt("F"),
    }
    paths = [
        write(tmp_path, files) / "x",
        f"{tmp_path}/y/*",
        f"{tmp_path}/{{e.1,cafe\u0301}}.srt",
        tmp_path / "e.1.srt",
    ]
    assert said(paths, "a.wav", "b.wav", "c.flac", "d.mov", "e.1.WAV", "caf\xe9.mp3") == list("ABCDEF")
    with pytest.raises(ad.DataError, match="recording 'e'"):
        attach(paths, "e.wav")


def test_urls(tmp_path, server):
    write(tmp_path, {"a.srt": srt("A")})
    assert said(f"{server.url}/a.srt?key=1", "a.wav", f"{server.url}/a.wav?key=2") == ["A", "A"]
    (memory := fsspec.filesystem("memory")).pipe("/timed/deep/b.srt", srt("B").encode())
    assert said("memory://timed", "b.wav") == ["B"]
    memory.rm("/timed", recursive=True)


@pytest.mark.parametrize(("name", "cause"), [("gone.rttm", "no such file"), ("a.txt", "names no file that ends in")])
def test_a_wrong_path_fails_at_once(tmp_path, name, cause):
    with pytest.raises(ad.ConfigError, match=cause):
        ad.AttachSegments(write(tmp_path, {"a.txt": ""}) / name)


def test_a_file_of_one_recording_is_found_by_its_own_name(tmp_path):
    write(
        tmp_path,
        {"a.rttm": rttm("waveform", 0, 1, "x"), "b.rttm": rttm("waveform", 0, 2, "y"), "c.rttm": "", "d.json": "\n"},
    )
    expected = [(Segment(0, 1, None, "x"),), (Segment(0, 2, None, "y"),), (), ()]
    assert attach(tmp_path, "a.wav", "b.wav", "c.wav", "d.wav") == expected


def test_the_recording_id_comes_before_the_stem(tmp_path):
    write(tmp_path, {"all.stm": "1 1 s 0 1 one\n2 1 s 0 1 two\n"})
    assert said(tmp_path, clip("1.wav", recording_id=2), clip("1.wav", recording_id="other")) == ["two", "one"]


def test_tar_members_through_workers_and_decode(tmp_path):
    corpus = one_shard(tmp_path / "tars", {"a.wav": wav(3), "b.wav": wav(1.5)}, [row("a.wav", 3), row("b.wav", 1.5)])
    stage = ad.AttachSegments(write(tmp_path / "text", {"a.srt": srt("A"), "b.srt": srt("B")}))
    pipeline = corpus.then(pickle.loads(pickle.dumps(stage)), ad.Decode())
    found = {each.text: each.segments for each in DataLoader(pipeline, batch_size=None, num_workers=2)}
    assert found == {"a.wav": (Segment(1, 2, "A"),), "b.wav": (Segment(1, 1.5, "B"),)}


def test_parts_and_edits_move_them_whichever_comes_first(tmp_path):
    stage = ad.AttachSegments(write(tmp_path, {"x.stm": "a 1 s 10 12 one\na 1 s 13 16 two\na 1 s 30 31 three\n"}))
    rows, cut = ad.Pipeline([clip("a.wav", 4, offset=11)]), ad.Truncate(3.5, keep="end")
    for pipeline in rows.then(stage, cut), rows.then(cut, stage):
        (sample,) = pipeline
        assert isinstance(sample.segments, LazySegments)
        assert sample.segments == (Segment(0, 0.5, "one", "s"), Segment(1.5, 3.5, "two", "s"))


def test_missing(tmp_path):
    write(tmp_path, {"a.srt": srt("A")})

    def run(missing, **options):
        rows = ad.Pipeline([clip("a.wav"), clip("b.wav", recording_id="r")])
        pipeline = rows.then(ad.AttachSegments(tmp_path, missing=missing)).options(**options)
        return [len(each.segments) for each in pipeline], pipeline.report()

    with pytest.raises(ad.DataError, match="anything for the recording 'r' or 'b'"):
        run("error")
    counts, report = run("error", on_error="skip")
    assert (counts, report.skipped) == ([1], {"no segments": 1})
    counts, report = run("filter")
    assert (counts, report.filtered) == ([1], {"AttachSegments": 1})
    counts, report = run("keep")
    assert (counts, report.notes) == ([1, 0], {"no segments": 1})
    with pytest.raises(ad.ConfigError, match="did you mean 'filter'"):
        run("filtre")


def test_words_join_the_turns(tmp_path):
    words = [{"word": "Hi", "start": 0.5, "end": 1.7}, {"word": "you", "start": 8, "end": 9}]
    whisper = json.dumps([{"start": 0, "end": 9, "text": "Hi you", "words": words}])
    write(tmp_path, {"x.rttm": rttm("a", 1, 2, "x") + rttm("b", 1, 2, "y"), "a.json": whisper, "c.json": whisper})
    stage = ad.AttachSegments(tmp_path, words=f"{tmp_path}/*.json")
    pipeline = ad.Pipeline([clip("a.wav"), clip("b.wav"), clip("c.wav")]).then(stage)
    a, b, c = (each.segments for each in pipeline)
    assert a == (
        Segment(1, 3, "Hi", "x", (Segment(0.5, 1.7, "Hi"),)),
        Segment(8, 9, "you", None, (Segment(8, 9, "you"),)),
    )
    assert (b, texts(c)) == ((Segment(1, 3, None, "y"),), ["Hi", "you"])
    assert pipeline.report().notes == {"segments without words": 1, "words without segments": 1}


def test_a_ctm_beside_other_files_holds_their_words(tmp_path):
    write(tmp_path, {"x.stm": "a 1 s 0 2 Hi!\n", "x.ctm": "a 1 0 1 hi\n"})
    assert attach(tmp_path, "a.wav") == [(Segment(0, 2, "Hi!", "s", (Segment(0, 1, "hi"),)),)]


@pytest.mark.parametrize("labels", ["AB", "12", "01"])
def test_a_row_of_one_channel_gets_its_own_lines(tmp_path, labels):
    left, right = labels
    turns = rttm("a", 0, 4, "x", left) + rttm("a", 1, 2, "y", right) + rttm("b", 0, 1, "x", left)
    write(tmp_path, {"x.rttm": turns, "x.ctm": f"a {left} 1 1 left\na {right} 1 1 right\nb {left} 0 1 alone\n"})
    rows = [clip(name, _channel=channel) for name in ("a.wav", "b.wav") for channel in (0, 1)]
    assert said(tmp_path, *rows, "a.wav") == ["left", "right", "alone", "", "left right"]


def test_channels_that_only_one_file_or_none_tells_apart(tmp_path):
    files = {"two.stm": "a A x 0 1 l\na B y 2 3 r\n", "one.stm": "a 1 x 0 3\n", "odd.stm": "a L x 0 1 l\na R y 2 3 r\n"}
    write(tmp_path, files | {"two.ctm": "a A 0 1 l\na B 2 1 r\n", "one.ctm": "a 1 0 1 l\na 1 2 1 r\n"})
    rows = clip("a.wav", _channel=0), clip("a.wav", _channel=1), "a.wav"
    assert said(tmp_path / "two.stm", *rows, words=tmp_path / "one.ctm") == ["l", "r", "l r"]
    assert said(tmp_path / "one.stm", *rows, words=tmp_path / "two.ctm") == ["l", "r", "l r"]
    assert said(tmp_path / "one.ctm", *rows) == ["l r"] * 3
    assert said(tmp_path / "odd.stm", "a.wav") == ["l r"]
    with pytest.raises(ad.DataError, match="neither numbers nor A, B"):
        attach(tmp_path / "odd.stm", *rows)


def test_folders_tell_apart_recordings_of_one_name(tmp_path):
    for who in "s1", "s2":
        write(tmp_path, {f"text/{who}/srt/1.srt": srt(who), f"words/{who}/all.ctm": f"1 1 1 1 {who}\n"})
    found = attach(tmp_path / "text", "audio/s2/wav/1.wav", "audio/s1/wav/1.wav", words=tmp_path / "words")
    assert [(each.text, texts(each.words)) for (each,) in found] == [("s2", ["s2"]), ("s1", ["s1"])]
    with pytest.raises(ad.DataError, match=r"s1/srt/1.srt', '.*s2/srt/1.srt' claim one recording"):
        attach(tmp_path / "text", "audio/carl/1.wav")
    with pytest.raises(ad.DataError, match="claim one recording"):
        attach(tmp_path / "text", "audio/s1/1.wav", words=write(tmp_path / "flat", {"all.ctm": "1 1 1 1 whose\n"}))
    write(tmp_path, {"all.stm": "s1/1 1 s 0 1 s1\ns2/1.wav 1 s 0 1 s2\n"})
    assert said(tmp_path / "all.stm", "audio/s2/1.wav", "audio/s1/1.wav") == ["s2", "s1"]


def test_the_file_of_a_namesake_is_not_taken_in_silence(tmp_path):
    write(tmp_path, {"text/s1/1.srt": srt("s1"), "text/s2/2.srt": srt("s2"), "audio/s1/1.wav": ""})
    with pytest.raises(ad.DataError, match=r"s1/1.srt is for .*audio/s1/1.wav"):
        attach(tmp_path / "text", tmp_path / "audio/s2/1.wav")
    assert said(tmp_path / "text", tmp_path / "audio/s1/2.wav") == ["s2"]  # there is no other 2.wav
    pipeline = ad.Pipeline([clip("near/1.wav"), clip("far/1.wav")]).then(ad.AttachSegments(tmp_path / "text"))
    assert len(list(pipeline)) == 2
    assert pipeline.report().notes == {"segments shared by audio files of one name": 1}


@pytest.mark.parametrize(
    "files",
    [
        {"a.en.srt": srt("yes"), "a.de.srt": srt("ja")},
        {"ref.rttm": rttm("a", 0, 1, "x"), "hyp.rttm": rttm("a", 0, 1, "y", channel=0)},
        {"a.srt": srt("corrected"), "a.json": '[{"start": 1, "end": 2, "text": "collected"}]'},
    ],
)
def test_two_files_for_one_recording_are_not_merged(tmp_path, files):
    with pytest.raises(ad.DataError, match="claim one recording"):
        attach(write(tmp_path, files), "a.wav")


def test_one_text_in_several_formats_counts_once(tmp_path):
    files = {"a.srt": srt("Hi\nyou"), "a.json": '[{"start": 1, "end": 2, "text": " Hi you", "speaker": "x"}]'}
    assert attach(write(tmp_path, files | {"a.de.srt": srt("Hallo")}), "a.wav") == [(Segment(1, 2, "Hi you", "x"),)]


def test_a_damaged_or_huge_file_costs_only_its_recording(tmp_path, monkeypatch):
    monkeypatch.setattr("asrdata.formats.segments.gathering.MAX_FILE_BYTES", 100)
    write(tmp_path, {"a.srt.gz": gzip.compress(srt("A").encode())[:-9], "b.srt": srt("B" * 100), "c.srt": srt("C")})
    pipeline = (
        ad.Pipeline([clip(f"{name}.wav") for name in "abc"]).then(ad.AttachSegments(tmp_path)).options(on_error="skip")
    )
    assert ([each.id for each in pipeline], pipeline.report().skipped) == (["c.wav"], {"malformed segments": 2})


def test_files_are_parsed_once_until_they_change(tmp_path, monkeypatch):
    builds, gathered = [], catalog.Gathered
    monkeypatch.setattr(catalog, "Gathered", lambda *arguments: builds.append(1) or gathered(*arguments))
    write(tmp_path, {f"{number}.srt": srt("old") for number in range(20)})
    pipeline = ad.Pipeline([clip("7.wav")]).then(ad.AttachSegments(tmp_path))
    assert [texts(each.segments) for _ in range(2) for each in pipeline] == [["old"], ["old"]]
    write(tmp_path, {"7.srt": srt("newer")})
    assert ([texts(each.segments) for each in pipeline], len(builds)) == ([["newer"]], 2)


def test_a_state_follows_moved_files_and_refuses_changed_ones(tmp_path):
    def loader(folder):
        return ad.Loader(ad.Pipeline([clip("a.wav"), clip("b.wav")]).then(ad.AttachSegments(folder), ad.BatchBySize(1)))

    next(iter(first := loader(write(tmp_path / "here", {"a.srt": srt("A"), "b.srt": srt("B")}))))
    state, moved = first.state_dict(), loader(shutil.copytree(tmp_path / "here", tmp_path / "there"))
    moved.load_state_dict(state)
    assert [batch.ids for batch in moved] == [["b.wav"]]
    with pytest.raises(ad.ConfigError, match="files that a stage reads have changed"):  # noqa: PT012
        (changed := loader(write(tmp_path / "there", {"b.srt": srt("longer")}))).load_state_dict(state)
        list(changed)


def test_it_comes_before_decoding_and_combining(tmp_path):
    stage = ad.AttachSegments(write(tmp_path, {"a.srt": srt("A")}))
    rows = ad.Pipeline([clip("a.wav", 3), clip("a.wav", 4)])
    for earlier in ad.Decode(), ad.JoinClips(10):
        with pytest.raises(ad.ConfigError, match=f"before {earlier.label}"):
            rows.then(earlier, stage)
    with pytest.raises(ad.DataError, match="made of several clips"):
        list(stage(rows.then(ad.JoinClips(10))))


def test_the_rows_of_a_stereo_stm_corpus_get_their_words(tmp_path):
    files = {"call.wav": encode(noise(3 * RATE, channels=2)), "all.stm": "call A x 1 2 hi\ncall B y 0.5 3 yes\n"}
    words = write(tmp_path, {"all.ctm": "call A 1.5 0.5 hi\ncall B 1.5 1 yes\n"}) / "all.ctm"
    pipeline = ad.corpus(write(tmp_path / "corpus", files)).then(ad.AttachSegments(words), ad.Decode())
    found = {each.text: [(word.start, word.end, word.text) for word in each.segments] for each in pipeline}
    assert found == {"hi": [(0.5, 1, "hi")], "yes": [(1, 2, "yes")]}


def test_a_whole_recording_is_found_by_its_id(tmp_path):
    (tmp_path / "rttm").write_text("SPEAKER meeting 1 1 2 <NA> <NA> s1 <NA> <NA>\n")
    sample = ad.Sample("meeting", duration=5, source=tmp_path / "other.wav")
    assert next(ad.AttachSegments(tmp_path / "rttm")([sample])).segments == [ad.Segment(1, 3, None, "s1")]


def test_a_segment_that_lies_mostly_in_another_row_brings_no_text(tmp_path):
    write(tmp_path, {"a.stm": "a 1 x 2 10.05 said before\na 1 y 10.1 20.1 mine\n"})
    (segments,) = attach(tmp_path / "a.stm", clip("a.wav", 10, offset=10))
    assert [(each.speaker, each.text) for each in segments] == [("x", None), ("y", "mine")]


@pytest.mark.parametrize(
    ("channel", "said"), [("side", ["right"]), (0, ["left"]), ("1", ["right"]), ("mean", ["left", "right"])]
)
def test_the_segments_are_those_of_the_channel_that_decode_takes(tmp_path, channel, said):
    write(tmp_path, {"x.stm": "a A l 0 0.4 left\na B r 0.5 1 right\n", "a.wav": encode(noise(RATE, channels=2))})
    rows = ad.Pipeline([clip(tmp_path / "a.wav", 1, side=1)]).then(ad.AttachSegments(tmp_path / "x.stm"))
    assert texts(rows.then(ad.SplitSegments(), ad.Decode(channel=channel))) == said


def test_a_check_takes_the_text_of_the_segments_if_the_row_has_none(tmp_path):
    write(tmp_path, {"a.srt": srt("good morning"), "a.wav": wav(2)})
    rows = ad.Pipeline([clip(tmp_path / "a.wav", 2).replace(text="")]).then(ad.AttachSegments(tmp_path / "a.srt"))
    assert ad.check(rows, num_workers=0).as_dict()["faults"] == []
