import numpy as np
import pytest
import torch

import asrdata as ad
from tests.corpus import write_manifest

SOA, EOA, EOD, XCODEC = 32001, 32002, 32000, 32016


def utf8(text):
    return list(text.encode())


@pytest.fixture
def example(data):
    folder = data / "codec/yue/example"
    tracks = [np.load(folder / f"npy/dummy{name}.npy")[0] + 45334 for name in ("", ".Vocals", ".Instrumental")]
    return ad.codec_files(folder / "jsonl/dummy.msa.xcodec_16k.jsonl"), *tracks


@pytest.mark.parametrize("tracks", ["mix", "stems"])
def test_stage_1_on_yues_example(example, tracks):
    pipeline, mix, vocal, instrumental = example
    songs = list(pipeline.then(ad.YueStage1(utf8, tracks, reference=(1, 2))))

    def span(start, end):
        pairs = zip(vocal[start:end], instrumental[start:end], strict=True)
        return [SOA, XCODEC, *(mix[start:end] if tracks == "mix" else [n for pair in pairs for n in pair]), EOA]

    lyrics, ends = [f"[{name}]\n\n" for name in ("intro", "verse", "chorus", "outro")], [0, 696, 1625, 2554, 4258]
    header = "Generate music from the given lyrics segment by segment."
    header += "\n[Genre] male, youth, powerful, charismatic, rock, punk\n"
    expected = [utf8(header + "\n".join(lyrics) + "[start_of_reference]") + span(50, 100) + utf8("[end_of_reference]")]
    expected += [
        utf8(f"[start_of_segment]{text}") + span(*ends[n : n + 2]) + utf8("[end_of_segment]")
        for n, text in enumerate(lyrics)
    ]
    expected[-1].append(EOD)
    assert [(song.id, song.duration) for song in songs] == [(name, 85.16) for name in "1234"]
    assert songs[0].tokens.tolist() == [token for sequence in expected for token in sequence]
    assert songs[0].fields["sequence_lengths"] == list(map(len, expected))


def song(tmp_path, vocal, instrumental, sections=()):
    np.save(tmp_path / "v.npy", [vocal])
    np.save(tmp_path / "i.npy", [instrumental])
    listed = [{"line_content": "x", "codec_frame_start": a, "codec_frame_end": b} for a, b in sections]
    row = {"vocals_codec": "v.npy", "instrumental_codec": "i.npy", "splitted_lyrics": {"segmented_lyrics": listed}}
    return ad.codec_files(write_manifest(tmp_path / "m.jsonl", [row]))


def test_stems_are_interleaved_and_trimmed_only_a_little(tmp_path):
    (sample,) = song(tmp_path, [1, 2], [3, 4] + [0] * 10).then(ad.YueStage1(tracks="stems"))
    assert sample.tokens.tolist() == [32001, 32016, 45335, 45337, 45336, 45338, 32002]
    with pytest.raises(ad.DataError, match=r"line 1: its stems have \[2, 13\] frames"):
        list(song(tmp_path, [1, 2], [0] * 13).then(ad.YueStage1(tracks="stems")))


def test_a_section_under_a_second_is_dropped_and_noted(tmp_path):
    (sample,) = pipeline = song(tmp_path, [1] * 99, [2] * 99, [(0, 49), (49, 99)]).then(ad.YueStage1(utf8, "stems"))
    assert (len(sample.fields["sequence_lengths"]), (sample.tokens == 45335).sum()) == (2, 50)
    assert pipeline.report().notes == {"section shorter than a second": 1}


@pytest.mark.parametrize(("teacher_forcing", "length"), [(True, 2704), (False, 2404)])
def test_stage_2(teacher_forcing, length):
    codes = np.random.default_rng(0).integers(0, 1024, (12, 1199))
    codes[0, 300:600] %= 24
    samples = [
        ad.Sample("a", codes=torch.from_numpy(codes)),
        ad.Sample("short", codes=torch.from_numpy(codes[:, :299])),
    ]
    first, last = pipeline = ad.Pipeline(samples).then(ad.YueStage2(teacher_forcing))
    body = [45334 + 1024 * k + codes[k, t] for t in range(600, 900) for k in range(not teacher_forcing, 8)]
    assert last.tokens.tolist() == [SOA, 32013, *(codes[0, 600:900] + 45334), 32017, *body, EOA]
    assert (first.id, last.id, len(first.tokens)) == ("a@0", "a@600", length)
    assert (pipeline.report().rows, pipeline.report().notes) == (2, {"monotonous chunk": 1})


def test_stage_2_on_yues_example_which_has_one_codebook(example):
    pipeline, mix, *_ = example
    with pytest.raises(ad.DataError, match=r"codebooks 0 to 7, not shape \(1, 4258\)"):
        list(pipeline.then(ad.YueStage2()))
    chunks = list(pipeline.then(ad.Map(lambda s: s.replace(codes=s.codes.repeat(8, 1))), ad.YueStage2()))
    varied = [start for start in range(0, 4200, 300) if len(set(mix[start : start + 300])) >= 25]
    assert [chunk.tokens[2:302].tolist() for chunk in chunks] == [mix[n : n + 300].tolist() for n in varied] * 4 != []


@pytest.mark.parametrize(
    ("stage", "sections", "message"),
    [
        (ad.YueStage1(utf8), [(0, 50)], "stems and no mix"),
        (ad.YueStage1(lambda text: [32_001], "stems"), [(0, 50)], "text ids are 0 to 31,999"),
        (ad.YueStage1(utf8, "stems"), [(0, 50), (50, 900)], "the codes have 50"),
    ],
)
def test_what_would_corrupt_a_document_is_refused(tmp_path, stage, sections, message):
    with pytest.raises(ValueError, match=message):
        list(song(tmp_path, [1] * 50, [2] * 50, sections).then(stage))


def test_a_bad_stem_is_named(tmp_path):
    with pytest.raises(ad.DataError, match=r"i\.npy: code 2000"):
        list(song(tmp_path, [1], [2000]).then(ad.YueStage1(tracks="stems")))
