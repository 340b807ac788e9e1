import numpy as np
import pytest

import asrdata as ad
from asrdata.jobs.check.rules import Rules
from tests.corpus import encode, noise
from tests.jobs.check.faulty import checked, counts


@pytest.mark.parametrize(
    ("text", "seconds", "kinds"),
    [
        ("no", 4, []),
        ("no", 6, ["too little text"]),
        ("a fast speaker says all of this in two seconds", 2, []),
        ("今日は天気がいいので散歩に行きましょう", 2.5, []),
        ("今日は天気がいいので散歩に行きましょう", 0.9, ["too much text"]),
        ("好的谢谢", 9, []),
        ("مَرْحَبًا بِكُمْ فِي الْمَدْرَسَةِ", 0.5, []),
        ("… ?", 1, ["empty text"]),
    ],
)
def test_text(text, seconds, kinds):
    assert [kind for kind, _ in Rules().on_text(text, seconds)] == kinds


SPEECH = noise(16_000)


@pytest.mark.parametrize(
    ("audio", "subtype", "kinds"),
    [
        (SPEECH / 100, None, []),
        (SPEECH / 500, None, ["silence"]),
        (SPEECH * 0, None, ["silence"]),
        (np.stack([SPEECH * 0, SPEECH], 1), None, []),
        (np.concatenate([SPEECH, np.ones(100)]), None, []),
        (np.concatenate([SPEECH, -np.ones(200)]), None, ["clipping"]),
        (np.clip(SPEECH * 4, -1, 1), "ULAW", ["clipping"]),
    ],
)
def test_audio(audio, subtype, kinds):
    pipeline = ad.Pipeline([ad.Sample("a", source=encode(audio, subtype=subtype))])
    assert list(counts(checked(pipeline))) == kinds
    assert checked(pipeline, silence_db=-100, max_clipped=0.5)["sound"] == audio.any()
