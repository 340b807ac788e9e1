import itertools
import random
import threading

import numpy as np
import pytest
import torch

import asrdata as ad
from asrdata.model.stage import Stage
from asrdata.testing import check_stage
from tests.chat import chat_template, varied
from tests.corpus import noise, wav

PLANNED = [ad.Sample(str(n), duration=n / 10, source=wav(n / 10, n), fields={"_skipme": n == 2}) for n in range(1, 6)]
DECODED = [s.replace(audio=torch.from_numpy(noise(800, s.id)), sample_rate=16_000) for s in PLANNED]
CODES = [ad.Sample(str(n), codes=torch.arange(8 * 301).reshape(8, -1) % (30 + n)) for n in range(3)]
FEATURES = list(ad.Mfcc()(DECODED))


def test_every_built_in_stage_passes(corpus, tmp_path):
    (tmp_path / "m.rttm").write_text("".join(f"SPEAKER {n} 1 0.01 0.05 <NA> <NA> a <NA> <NA>\n" for n in range(1, 6)))
    own = [{"speaker": n % 2, "x": s.source, "recording_id": s.id} for n, s in enumerate(PLANNED)]
    timed = [s.replace(fields=each, segments=[ad.Segment(0, 0.05, "a")]) for s, each in zip(PLANNED, own, strict=True)]
    (tmp_path / "table").write_text(f"{corpus.names[0]}\thello")
    (tmp_path / "f.csv").write_text("id,score\n1,0.5\n")
    labelled = [sample.replace(text="ab", labels=torch.arange(2)) for sample in FEATURES]
    shards, lines = list(map(ad.Shard, corpus.tars)), corpus.whole_manifest
    cases = [
        (ad.OpenTar(), shards),
        (ad.JoinManifest(corpus.manifests), ad.OpenTar()(shards)),
        *itertools.product(
            [ad.SkipMarked(), ad.AttachLines("q", lines), ad.AttachRandomLine("q", lines), ad.Shuffle(),
             ad.Filter(lambda s: s.id > "2"), ad.Map(lambda s: s.replace(text="x")), ad.FilterDuration(0.2),
             ad.Decode(8000), ad.Truncate(0.03, "random"), ad.BatchByDuration(1), ad.BatchBySize(2),
             ad.BatchByBucket([0.2, 0.4], [2, 1]), ad.SpeedPerturb(), ad.CutWindows(0.03), ad.PadAudio(0.3),
             ad.JoinClips(0.7), ad.FilterTextRate(0, 20)],
            [PLANNED, DECODED],
        ),
        *itertools.product(
            [ad.AttachAudio("x"), ad.AttachArray("speaker"), ad.AttachReference("x"), ad.SplitSegments(),
             ad.AttachSegments(tmp_path / "m.rttm"), ad.CutWindows(0.07, at="words"), ad.OverlapClips(),
             ad.Truncate(0.07, "random", at="segments"), ad.SpeakerActivity(100, 2)],
            [timed],
        ),
        (ad.AsConversation("{audio}", "x"), PLANNED), (ad.BatchByCost(lambda s: s.duration, 1), PLANNED),
        (chat_template(), varied(4)),
        (ad.Exclude(["2"]), PLANNED), (ad.AttachFields(tmp_path / "f.csv", missing="keep"), PLANNED),
        (ad.JoinTable(tmp_path / "table"), ad.OpenTar()(shards)), (ad.EncodeText(), labelled),
        (ad.RequireCtcFit(), labelled), (ad.Fbank(), DECODED),
        (ad.Mfcc(), DECODED), (ad.PadContext(2), FEATURES), (ad.StackContext(2), FEATURES),
        (ad.KaldiMfcc(), DECODED), (ad.LogMel("nemo"), DECODED), (ad.WhisperLogMel(), DECODED),
        (ad.Deltas(), FEATURES), (ad.StackFrames(3, 2), FEATURES), (ad.Normalize(), FEATURES),
        (ad.FilterEmptyText(), labelled), (ad.SpecAugment(), FEATURES), (ad.Gain(), DECODED), (ad.Telephone(), DECODED),
        (ad.AddNoise(corpus.pipeline()), DECODED), (ad.Reverberate(corpus.pipeline()), DECODED),
        (ad.CodecEncode(lambda audio: (audio > 0).long()), DECODED),
        *itertools.product(
            [ad.CodecTokenize({"yue": "xcodec", "count": 2}), ad.TruncateTokens(99, "random"), ad.BatchByTokens(5000),
             ad.PackTokens(999), ad.YueStage1(), ad.YueStage2()],
            [CODES],
        ),
    ]  # fmt: skip
    for stage, samples in cases:
        assert check_stage(stage, samples)
    exported = (getattr(ad, name) for name in ad.__all__)
    assert {type(stage) for stage, _ in cases} == {c for c in exported if isinstance(c, type) and issubclass(c, Stage)}


def test_a_good_stage_passes_and_its_output_is_returned():
    @ad.needs_audio
    def gain(samples):
        for sample in samples:
            sample.audio *= ad.rng(sample).uniform(2, 3)
            yield sample

    output = check_stage(gain, DECODED)
    assert all(2 < new.audio.norm() / old.audio.norm() < 3 for new, old in zip(output, DECODED, strict=True))


def remembering(seen):
    return lambda samples: (s for s in samples if s.id not in seen and not seen.add(s.id))


def holding(lock):
    return lambda samples: (s for s in samples if lock)


@pytest.mark.parametrize(
    ("stage", "rule"),
    [
        (lambda samples: (s for s in samples if random.random() < 2), "global random"),
        (lambda samples: (s for s in samples if np.random.rand() < 2), "global random"),
        (lambda samples: (s for s in samples if torch.rand(1) < 2), "global random"),
        (lambda samples: (s.replace(text=str(np.random.default_rng().random())) for s in samples), "second call"),
        (remembering(set()), "second call"),
        (holding(threading.Lock()), "cannot be pickled"),
        (lambda samples: (s.id for s in samples), "other than Samples"),
        (lambda samples: (s for s in samples for _ in "ab"), "repeats an id"),
        (lambda samples: [*samples, ad.Sample("extra")], "from no input"),
        (lambda samples: ad.Decode()(samples), "needs_audio"),
        (ad.needs_audio(lambda samples: (s.replace(text=str(n)) for n, s in enumerate(samples))), "neighbours"),
    ],
)
def test_each_rule_can_fail(stage, rule):
    with pytest.raises(AssertionError, match=rule):
        check_stage(stage, PLANNED)
