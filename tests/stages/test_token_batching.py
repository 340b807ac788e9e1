"""Packing conversations, and batches by pairs and by costs. Those of codes are in `codec/`."""

import itertools
import random

import numpy as np
import pytest
import torch

import asrdata as ad
from tests.chat import RATE, chat_template, make_tokenizer, talk, varied
from tests.corpus import noise
from tests.engine.simulate import loaders, run_job, take

STAGE = chat_template()


def unpacked(batches):
    """Each conversation's tokens, labels and clips, taken out of the packed rows."""
    found = {}
    for batch in (each for each in batches if not each.is_filler):
        ids, clips = iter(batch.ids), iter(range(0 if batch.audio is None else len(batch.audio)))
        for row, starts in enumerate(batch.boundaries):
            assert (batch.labels[row, starts[-1] :] == -100).all()
            for start, end in itertools.pairwise(starts):
                tokens, heard = batch.tokens[row, start:end], []
                assert batch.position_ids[row, start:end].tolist() == list(range(end - start))
                left = int((tokens == STAGE.audio_token_id).sum())
                while left:
                    number = next(clips)
                    assert batch.audio_rows[number] == row
                    heard.append(batch.audio[number, : batch.audio_lengths[number]].numpy().tobytes())
                    left -= round(int(batch.audio_lengths[number]) / batch.sample_rate * RATE)
                name = next(ids)
                assert name not in found
                found[name] = tokens.tolist(), batch.labels[row, start:end].tolist(), heard
        assert next(clips, None) is None
    return found


def alone(rows):
    return {
        each.id: (
            each.tokens.tolist(),
            each.labels.tolist(),
            [p.audio.numpy().tobytes() for p in each.turns[0].parts[1:]],
        )
        for each in ad.Pipeline(rows).then(STAGE, ad.Decode())
    }


def test_packed_rows_hold_whole_conversations_on_any_ranks_and_after_a_resume():
    expected = alone(rows := varied(41))
    pipeline = ad.Pipeline(rows).then(STAGE, ad.Shuffle(), ad.PackTokens(130, 2), ad.Decode())
    assert unpacked(pipeline) == unpacked(ad.Loader(pipeline, 2)) == expected
    ranks, report = run_job(pipeline, 4, 2)
    assert (len(set(map(len, ranks))), report.delivered) == (1, 41)
    assert unpacked(itertools.chain(*ranks)) == expected
    assert any(batch.audio is None for batch in itertools.chain(*ranks))
    first = loaders(pipeline, 2, 1)
    seen, state = take(first, 2), first[0].state_dict()
    assert unpacked(seen + take(loaders(pipeline, 3, 1, state))) == expected
    other = ad.Pipeline(rows).then(
        chat_template(make_tokenizer("plain")), ad.Shuffle(), ad.PackTokens(130, 2), ad.Decode()
    )
    with pytest.raises(ad.ConfigError, match="ChatTemplate"):
        loaders(other, 1, 1, state)


def test_the_others_arrive_whole_when_one_fails_to_load():
    broken = talk("broken", ["x", ad.Sample("c", duration=0.2, source=b"junk" * 9)], "y")
    pipeline = ad.Pipeline([*varied(9), broken]).then(STAGE, ad.PackTokens(999), ad.Decode())
    with pytest.raises(ad.DataError, match="'broken': its clip 1, 'c'"):
        list(pipeline)
    assert unpacked(pipeline.options(on_error="skip")) == alone(varied(9))


def test_no_token_predicts_the_next_conversation():
    rows = [each.replace(tokens=torch.arange(4), labels=torch.arange(4)) for each in varied(1) * 2]
    (batch,) = ad.Pipeline(rows).then(ad.PackTokens(10))
    assert batch.labels.tolist() == [[-100, 1, 2, 3, -100, 1, 2, 3, -100, -100]]
    assert batch.position_ids.tolist() == [[0, 1, 2, 3, 0, 1, 2, 3, 0, 1]]


@pytest.mark.parametrize("stage", [ad.PackTokens, ad.BatchByTokens])
def test_too_long(stage):
    corpus = ad.Pipeline([*varied(3), talk("long", "a " * 200, "b")]).then(STAGE)
    with pytest.raises(ad.DataError, match=r"'long': its \d+ tokens exceed the budget of 100; too_long="):
        list(corpus.then(stage(100)))
    filtering = corpus.then(stage(100, too_long="filter"))
    batches = list(filtering)
    assert sorted(name for batch in batches for name in batch.ids) == ["0", "1", "2"]
    assert all(batch.tokens.numel() <= 100 for batch in batches)
    assert filtering.report().filtered == {stage.__name__: 1}


def test_a_mix_of_clips_conversations_and_text():
    asr = ad.Pipeline([part.replace(text="hello") for each in varied(9) for part in each.turns[0].parts[1:]])
    members = asr.then(ad.AsConversation("Transcribe: {audio}")), ad.Pipeline(varied(6))
    pipeline = ad.mix(members, [1, 1]).then(STAGE, ad.Shuffle(), ad.BatchByTokens(200), ad.Decode(), ad.Gain((1, 6)))
    gains = set()
    for batch in itertools.islice(pipeline.options(window_rows=60), 40):
        if "1.0" in batch.ids:
            audio = batch.audio[batch.audio_rows.tolist().index(batch.ids.index("1.0"))].numpy()
            gains.add(round(float(np.median(audio[:999] / (noise(6400, "1.0")[:999] + 1e-9))), 3))
    assert len(gains) > 2


def spoken(count):
    rng = random.Random(0)
    return [ad.Sample(f"{n}", "the " * rng.randint(1, 30), duration=rng.uniform(1, 33)) for n in range(count)]


@pytest.mark.parametrize("strict", [True, False])
def test_buckets_of_seconds_and_labels(strict):
    edges, sizes = [(10, 40), (10, 80), (30, 100), (30, 110)], [9, 7, 5, 3]

    def bucket(sample):
        fitting = [n for n, (seconds, _) in enumerate(edges) if sample.duration <= seconds]
        own = [n for n in fitting if not strict or edges[n][0] == edges[fitting[0]][0]]
        return next((n for n in own if len(sample.text) <= edges[n][1]), None)

    buckets = {sample.id: bucket(sample) for sample in spoken(400)}
    pipeline = ad.Pipeline(spoken(400)).then(
        ad.EncodeText(), ad.Shuffle(), ad.BatchByBucket(edges, sizes, strict=strict)
    )
    batches = list(pipeline)
    for batch in batches:
        (number,) = {buckets[name] for name in batch.ids}
        assert len(batch) <= sizes[number]
        assert batch.label_lengths.tolist() == list(map(len, batch.texts))
    assert sum(len(batch) < sizes[buckets[batch.ids[0]]] for batch in batches) <= 4
    assert pipeline.report().filtered == {"BatchByBucket": list(buckets.values()).count(None)}
    assert pipeline.report().rows == 400


def test_batches_by_any_cost():
    encode = ad.EncodeText(tokenizer=make_tokenizer())
    pipeline = ad.Pipeline(spoken(300)).then(encode, ad.BatchByCost(lambda s: s.duration * len(s.labels), 4000, 20))
    batches = list(pipeline)
    for batch in batches:
        costs = [seconds * int(count) for seconds, count in zip(batch.durations, batch.label_lengths, strict=True)]
        assert len(batch) <= 20
        assert len(batch) * max(costs) <= 4000
        assert batch.labels[0, : batch.label_lengths[0]].tolist() == encode.encode(batch.texts[0])
    assert sorted(int(name) for batch in batches for name in batch.ids) == list(range(300))
    assert len(batches) < 40


def test_wrong_buckets_and_costs():
    corpus = ad.Pipeline(spoken(3))
    for make, error, cause in [
        (lambda: ad.BatchByBucket([(10, 80), (10, 40)], [1, 1]), ad.ConfigError, "must rise"),
        (lambda: ad.BatchByBucket([(10, 80), 20], [1, 1]), ad.ConfigError, "all pairs"),
        (lambda: list(corpus.then(ad.BatchByBucket([(40, 80)], [1]))), ad.ConfigError, "put EncodeText before"),
        (lambda: list(corpus.then(ad.BatchByCost(lambda s: None, 9))), ad.ConfigError, "gave None for sample '0'"),
        (lambda: list(corpus.then(ad.BatchByCost(lambda s: 10, 9))), ad.DataError, "'0': its cost of 10 exceeds"),
    ]:
        with pytest.raises(error, match=cause):
            make()
