"""Ids that match nothing are counted once, whatever reads the pipeline."""

import itertools

import pytest

import asrdata as ad
from asrdata.engine import Reader
from tests.corpus import write_tarred
from tests.formats.fields.rows import file, notes, rows

UNMATCHED, NOT_COMPARED = "id that matches nothing in Exclude", "ids not compared with the corpus in Exclude"


@pytest.mark.parametrize(("ranks", "workers", "lanes"), [(1, 0, 1), (3, 0, 1), (2, 2, 8)])
def test_once_in_the_sum_of_the_ranks(corpus, tmp_path, ranks, workers, lanes):
    stage = ad.Exclude(file(tmp_path, "x.txt", "\n".join(["typo", "other", *corpus.names[::9], corpus.names[0]])))
    total = ad.Report()
    for rank in range(ranks):
        pipeline = corpus.pipeline(stage, ad.Shuffle(), ad.BatchBySize(4), window_rows=8, lanes=lanes, even=False)
        pipeline = pipeline.options(rank=rank, world_size=ranks)
        list(ad.Loader(pipeline, num_workers=workers))
        total += pipeline.report()
    assert (total.notes, total.filtered) == ({UNMATCHED: 2, "repeated id in Exclude": 1}, {"Exclude": 5})


def test_the_warning_and_a_check_give_examples(corpus, caplog):
    pipeline = corpus.pipeline(ad.Exclude(["typo", corpus.names[0]]))
    assert notes(pipeline) == {UNMATCHED: 1}
    assert caplog.text.count(f"{UNMATCHED} (1): 'typo'") == 1
    (note,) = ad.check(pipeline, quick=True, num_workers=0).as_dict()["notes"]
    assert (note["kind"], note["count"], note["listed"][0]["message"][:6]) == (UNMATCHED, 1, "'typo'")


def test_all_the_corpora_that_share_a_list_count():
    assert notes((rows("ab") + rows("cd")).then(ad.Exclude(["a", "d", "z"]))) == {UNMATCHED: 1}
    assert notes(rows("ab").then(ad.Exclude(["a", "d"])) + rows("cd").then(ad.Exclude(["a", "d"]))) == {}
    mixed = ad.mix({"en": rows("abc"), "de": rows("abd")}).then(ad.Exclude(["a", "en:b", "de:c"]))
    next(iter(mixed := mixed.options(window_rows=9)))
    assert mixed.report().notes == {UNMATCHED: 1, "id that matches in several corpora in Exclude": 1}


def test_ids_count_as_the_stage_meets_them(corpus):
    upper = ad.Map(lambda sample: sample.replace(id=sample.id.upper()))
    assert notes(rows().then(ad.Filter(lambda s: s.id != "c"), upper, ad.Exclude(["A", "b", "c"]))) == {UNMATCHED: 1}
    stage, cut = ad.Exclude([corpus.names[0], f"{corpus.names[1]}@0"]), ad.CutWindows(0.02)
    assert UNMATCHED not in notes(corpus.pipeline(cut, stage))
    assert notes(corpus.pipeline(stage, cut))[UNMATCHED] == 1


def test_the_shards_of_a_job_count_once(corpus):
    shards = corpus.pipeline(ad.Exclude(["typo", corpus.names[-1]])).to_shards()
    assert list(map(notes, shards)) == [{UNMATCHED: 1}, {}, {}, {}, {}, {}]


def test_one_pass_serves_every_list(corpus, monkeypatch):
    notes(corpus.pipeline(ad.Exclude(["a"])))
    read, original = [], Reader.rows
    monkeypatch.setattr(Reader, "rows", lambda self, *given: read.append(given[0]) or original(self, *given))
    assert notes(corpus.pipeline(ad.Exclude(["b", "c"]))) == {UNMATCHED: 2}
    assert len(read) == len(corpus.tars)


def test_a_stream_is_compared_only_once_a_command_has_read_it(tmp_path, server):
    corpus = write_tarred(tmp_path, [2, 2])
    pipeline = ad.nemo_tarred(corpus.manifests, f"{server.url}/audio_{{0..1}}.tar").then(ad.Exclude(["typo"]))
    assert notes(pipeline) == {NOT_COMPARED: 1}
    assert [note["kind"] for note in ad.check(pipeline, quick=True, num_workers=0).as_dict()["notes"]] == [UNMATCHED]
    assert notes(pipeline) == {UNMATCHED: 1}


def test_a_resumed_job_does_not_wait_for_a_large_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr("asrdata.engine.matching._FEW_SHARDS", 1)
    pipeline = write_tarred(tmp_path, [2, 2]).pipeline(ad.Exclude(["typo"]), ad.BatchBySize(1))
    loader = ad.Loader(pipeline)
    list(itertools.islice(loader, 1))
    monkeypatch.setenv("ASRDATA_CACHE_DIR", str(tmp_path / "another node"))
    resumed = ad.Loader(pipeline)
    resumed.load_state_dict(loader.state_dict())
    assert (len(list(resumed)), pipeline.report().notes) == (3, {NOT_COMPARED: 1})
    assert (len(list(resumed)), pipeline.report().notes) == (4, {UNMATCHED: 1})


def test_a_members_name_still_matches_in_a_nested_mix():
    inner = ad.mix({"en": rows("ab"), "de": rows("ab")}).then(ad.Exclude(["en:a"]))
    outer = ad.mix({"asr": inner, "other": rows("ab")}).options(window_rows=20)
    assert {each.origin.corpus for each in itertools.islice(outer, 20) if each.id == "a"} == {"asr/de", "other"}
    assert outer.report().notes == {}


def test_a_later_row_of_a_listed_name_is_told_of():
    corpus = rows(["a", "a#2", "b", "b#2", "c"])
    assert notes(corpus.then(ad.Exclude(["a", "b", "b#2", "c"]))) == {"id that the corpus repeats in Exclude": 1}


def test_a_members_name_does_not_match_its_namesake_in_a_nested_mix():
    members = {"en": rows("ab"), "ast": ad.mix({"en": rows("ab")})}
    outer = ad.mix(members).then(ad.Exclude(["en:a"])).options(window_rows=20)
    assert {each.origin.corpus for each in itertools.islice(outer, 10) if each.id == "a"} == {"ast/en"}
    assert outer.report().notes == {}
