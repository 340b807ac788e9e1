import asrdata as ad
from tests.corpus import ids, wav


def test_text_rate_includes_both_ends_and_counts_characters():
    texts = [None, "a", "ab", "日本語", "abcd"]
    samples = [ad.Sample(str(text), text, duration=0.1) for text in texts]
    samples += [ad.Sample("probed", "a b", source=wav(0.125)), ad.Sample("no time", "a", duration=0)]
    assert ids(ad.FilterTextRate(20, 30)(samples)) == ["ab", "日本語", "probed"]
    assert ids(ad.FilterTextRate(max_per_second=10)(samples)) == ["None", "a"]


def test_empty_text_is_counted():
    samples = [ad.Sample(str(n), text) for n, text in enumerate([None, "", " \t\u3000", "0"])]
    assert ids(pipeline := ad.Pipeline(samples).then(ad.FilterEmptyText())) == ["3"]
    assert pipeline.report().filtered == {"FilterEmptyText": 3}
