import json
import math

import pytest

from asrdata.model.segments import Segment
from tests.formats.segments.helpers import attach, clip, read, refused, write

WORDS = [{"word": " Hi", "start": 1.0, "end": 1.5, "probability": 0.9}, {"word": " you.", "start": 1.5, "end": 2}]
SEGMENT = {"id": 0, "seek": 0, "start": 1, "end": 2.0, "text": " Hi you.", "tokens": [1], "avg_logprob": math.nan}
PLAIN = Segment(1, 2, "Hi you.")
TIMED = Segment(1, 2, "Hi you.", None, (Segment(1, 1.5, "Hi"), Segment(1.5, 2, "you.")))
CPP = {"timestamps": {"from": "00:00:01,000"}, "offsets": {"from": 1000, "to": 2000}, "text": " Hi you."}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"text": " Hi you.", "segments": [SEGMENT], "language": "en"}, PLAIN),
        ({"segments": [SEGMENT | {"words": WORDS}]}, TIMED),
        ([SEGMENT | {"words": None}], PLAIN),
        ([SEGMENT | {"words": [[1, 1.5, " Hi", 0.9], [1.5, 2, " you.", 0.8]]}], TIMED),
        ({"task": "transcribe", "segments": [SEGMENT], "words": WORDS}, TIMED),
        ({"text": " Hi you.", "chunks": [{"timestamp": [1, 2], "text": " Hi you."}]}, PLAIN),
        ({"result": {"language": "en"}, "transcription": [CPP]}, PLAIN),
    ],
    ids=["openai", "openai with words", "faster", "faster as tuples", "api", "transformers", "cpp"],
)
def test_each_tool(tmp_path, document, expected):
    assert read(tmp_path, "a.wav.json", "\ufeff" + json.dumps(document)) == (expected,)


def test_whisperx_has_speakers_and_words_without_times(tmp_path):
    words = [{"word": "1"}, {"word": "or", "start": 2, "end": 3, "speaker": "B"}, {"word": "2"}, {"word": "3"}]
    document = {"segments": [{"start": 1, "end": 5, "text": "1 or 2 3", "speaker": "A", "words": words}]}
    own = Segment(1, 2, "1"), Segment(2, 3, "or", "B"), Segment(3, 4, "2"), Segment(4, 5, "3")
    assert read(tmp_path, "a.json", json.dumps(document | {"word_segments": words})) == (
        Segment(1, 5, "1 or 2 3", "A", own),
    )


def test_a_chunk_without_an_end_lasts_until_the_next_or_the_end(tmp_path):
    chunks = [{"timestamp": [1, None], "text": "a"}, {"timestamp": [3, None], "text": "b"}]
    write(tmp_path, {"a.json": json.dumps({"chunks": chunks})})
    whole, part = attach(tmp_path, clip("a.wav", 7), clip("a.wav", 2, offset=4))
    assert (whole, part) == ((Segment(1, 3, "a"), Segment(3, 7, "b")), (Segment(0, 2, "b"),))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"segments": [\n{"start": 1,}]}', "a.json line 2: not JSON"),
        ('{"text": "no times"}', 'it has no "segments"'),
        ('{"segments": [{"start": "soon"}]}', "$.segments[0].start"),
        ('[{"start": 1, "end": 2}, {"start": 2}]', "a.json: segment 2: the end is None"),
        ('[{"start": 1, "end": 2, "text": "\\ud800"}]', "surrogates not allowed"),
    ],
)
def test_other_json_is_refused(tmp_path, content, cause):
    assert cause in refused(tmp_path, "a.json", content)
