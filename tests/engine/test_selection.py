"""`split` and `subset`, in Python and in recipes."""

import itertools
import logging
import shutil
from collections import Counter

import pytest

import asrdata as ad
from asrdata.engine import selection
from asrdata.model.registry import STAGES
from tests.corpus import ids, row, write_manifest, write_tarred
from tests.engine.simulate import loaders, run_job, take

SHARES = {"train": 0.7, "dev": 0.2, "test": 0.1}


def samples(count, speakers=100):
    return [
        ad.Sample(f"u{n}", "a", f"l{n % 30}", duration=1 + n * 7 % 10 / 3, fields={"speaker": n % speakers})
        for n in range(count)
    ]


def manifest(path, count=2500):
    return write_manifest(path, [row(f"{n}.wav", 1 + n * 7 % 10 / 3, speaker=f"s{n % 90}") for n in range(count)])


def names(pipeline):
    return {sample.id for sample in pipeline}


def sides(parts):
    return {name: names(part) for name, part in parts.items()}


@pytest.mark.parametrize("by", ["id", "speaker", "language"])
def test_parts_are_disjoint_and_complete(by):
    parts = ad.Pipeline(samples(600)).split(SHARES, by=by)
    found = {name: list(part) for name, part in parts.items()}
    assert list(parts) == list(SHARES)
    assert sorted(s.id for part in found.values() for s in part) == sorted(s.id for s in samples(600))
    values = [{s.fields[by] if by == "speaker" else getattr(s, by) for s in part} for part in found.values()]
    assert sum(map(len, values)) == len(set().union(*values))
    assert parts["dev"].report().filtered == {"Split(dev)": 600 - len(found["dev"])}


def test_a_side_depends_only_on_the_row_and_the_arguments():
    pool = ad.Pipeline(samples(2000))
    expected = sides(pool.split(SHARES))
    assert {name: round(len(part) / 2000, 1) for name, part in expected.items()} == SHARES
    assert sorted(expected["test"])[:4] == ["u1001", "u1031", "u1052", "u1081"]  # a later release must draw the same
    other = pool.then(ad.Shuffle()).options(seed=5, window_rows=100)
    other.set_epoch(3)
    assert sides(other.split({"test": 10, "dev": 20, "train": 70})) == expected
    assert names(ad.Pipeline(samples(500)).split(SHARES)["dev"]) == expected["dev"] & {f"u{n}" for n in range(500)}
    assert sides(pool.split(SHARES, seed=1)) != expected


def test_a_part_can_be_split_again():
    dev = ad.Pipeline(samples(2000)).split(SHARES)["dev"]
    assert 0.6 < len(names(dev.split(SHARES)["train"])) / len(names(dev)) < 0.8


def test_the_windows_of_a_recording_stay_together():
    pool, cut = ad.Pipeline(samples(200)), ad.CutWindows(0.5)
    assert sides(pool.then(cut).split(SHARES)) == {k: names(part.then(cut)) for k, part in pool.split(SHARES).items()}


@pytest.mark.parametrize("fields", [{}, {"speaker": ""}, {"speaker": float("nan")}, {"speaker": ["a"]}])
def test_a_row_without_the_field_is_a_bad_row(fields):
    dev = ad.Pipeline([ad.Sample("odd", fields=fields), *samples(100)]).split(SHARES, by="speaker")["dev"]
    with pytest.raises(ad.DataError, match="'odd': split goes by its 'speaker'"):
        list(dev)
    dev = dev.options(on_error="skip")
    assert names(dev)
    assert (dev.report().skipped, dev.report().rows) == ({"no speaker": 1}, 101)


def test_an_empty_part_is_told():
    with pytest.warns(UserWarning, match=r"leaves 'dev' empty: the corpus has 3 value\(s\) of 'speaker'"):
        parts = ad.Pipeline(samples(50, speakers=3)).split({"train": 0.98, "dev": 0.02}, by="speaker")
    assert len(names(parts["train"])) == 50


def test_a_mix_is_split_in_its_members_and_keeps_its_weights():
    members = [ad.Pipeline(samples(300)), ad.Pipeline([s.replace(text="b") for s in samples(20)])]
    dev = iter(ad.mix(members, [3, 1]).split(SHARES)["dev"].options(window_rows=400))
    drawn = [next(dev) for _ in range(400)]
    assert Counter(sample.text for sample in drawn) == {"a": 300, "b": 100}
    assert names(drawn) == names(members[0].split(SHARES)["dev"])
    with pytest.raises(ad.ConfigError, match="call split first, then add Shuffle"):
        ad.mix(members).then(ad.Shuffle()).split(SHARES)
    with pytest.raises(ad.ConfigError, match="subset suits its members"):
        ad.mix(members).subset(1)


@pytest.mark.parametrize("stage", [ad.BatchBySize(2), ad.Decode(), ad.JoinClips(10), ad.AttachReference("prompt")])
def test_a_late_call_says_what_to_move(stage):
    pool = ad.Pipeline(samples(10)).then(stage)
    with pytest.raises(ad.ConfigError, match=f"call split first, and add {stage.label}"):
        pool.split(SHARES)
    with pytest.raises(ad.ConfigError, match=f"call subset first, and add {stage.label}"):
        pool.subset(1)


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ({}, "maps names"),
        ([0.5, 0.5], "maps names"),
        ({"a": 0.9, "b": 0.2}, "add up to 1.1"),
        ({"a": 1, "b": 0}, "above"),
    ],
)
def test_wrong_shares(shares, message):
    with pytest.raises(ad.ConfigError, match=message):
        ad.Pipeline([]).split(shares)


def test_subsets_fill_their_hours_and_lie_within_each_other():
    pool = ad.Pipeline(samples(700)) + ad.Pipeline([s.replace(id=f"b{s.id}") for s in samples(700)])
    smaller = set()
    for hours in 0.01, 0.1, 0.1 + 4 / 3600, 0.9:
        chosen = list(subset := pool.subset(hours))
        assert 0 <= hours * 3600 - sum(sample.duration for sample in chosen) + 1e-6 < 4
        assert smaller < names(chosen)
        smaller = names(chosen)
        assert subset.report().filtered == {"Subset": 1400 - len(chosen)}
    assert names(pool.subset(0.9, seed=1)) != smaller


def test_a_subset_that_fits_exactly_keeps_its_last_sample():
    pool = ad.Pipeline([ad.Sample(str(n), duration=0.1) for n in range(100)])
    assert len(names(pool.subset(3 / 3600))) == 30


def test_too_many_or_too_few_hours_are_told():
    pool = ad.Pipeline(samples(100))
    with pytest.warns(UserWarning, match="asks for 10 hours, and takes all 0.06944"):
        assert len(names(pool.subset(10))) == 100
    with pytest.warns(UserWarning, match="subset is empty"):
        assert not names(pool.subset(1e-5))


@pytest.mark.parametrize(
    "stage",
    [ad.SpeedPerturb(), ad.CutWindows(1, probability=0.5), ad.Filter(lambda sample: ad.rng(sample).random() < 0.5)],
)
def test_a_subset_is_refused_after_random_lengths(stage):
    with pytest.raises(ad.ConfigError, match="call subset first"):
        ad.Pipeline(samples(50)).then(stage).subset(0.01)


def test_a_subset_is_the_same_in_any_job(tmp_path):
    pool = ad.nemo(manifest(tmp_path / "a.json"))
    expected = sorted(names(pool.subset(0.1)))
    other = pool.then(ad.Shuffle()).options(seed=3, window_rows=500, lanes=2, even=False)
    other.set_epoch(2)
    ranks, _ = run_job(other.subset(0.1).then(ad.BatchBySize(8)), 2, 2)
    assert sorted(name for rank in ranks for name in ids(rank)) == expected


def test_the_pass_is_stored_until_the_corpus_or_a_stage_changes(tmp_path, monkeypatch):
    passes, find = [], selection._end_of_subset
    monkeypatch.setattr(selection, "_end_of_subset", lambda *given: passes.append(1) or find(*given))
    path = manifest(tmp_path / "a.json", 300)

    def seconds(least):
        return sum(s.duration for s in ad.nemo(path).then(ad.Filter(lambda s: s.duration > least)).subset(0.05))

    assert (seconds(0), len(passes)) == (seconds(0), 1)
    assert (176 < seconds(2) <= 180, len(passes)) == (True, 2)
    manifest(path, 600)
    assert (176 < seconds(2) <= 180, len(passes)) == (True, 3)


def test_bad_rows_are_left_for_the_iteration(tmp_path, caplog):
    path = write_manifest(tmp_path / "a.json", ["{", *(row(f"{n}.wav", 1) for n in range(20))])
    with caplog.at_level(logging.WARNING):
        subset = ad.nemo(path).subset(5 / 3600)
    assert not caplog.text
    with pytest.raises(ad.DataError, match="line 1"):
        list(subset)
    assert len(names(subset.options(on_error="skip"))) == 5


def test_a_state_loads_after_the_corpus_has_moved(tmp_path):
    def chosen(folder):
        return ad.corpus(folder).split(SHARES)["train"].subset(2 / 3600).then(ad.Shuffle(), ad.BatchBySize(2))

    write_tarred(tmp_path / "old", [20, 20])
    whole = ids(chosen(tmp_path / "old"))
    first = take(before := loaders(chosen(tmp_path / "old"), 1, 0), 3)
    state = before[0].state_dict()
    shutil.move(tmp_path / "old", tmp_path / "new")
    rest = take(loaders(chosen(tmp_path / "new"), 1, 0, state))
    assert ids(first) + ids(rest) == whole


RECIPE = """
source: {nemo: a.json}
stages:
  - split: {shares: {train: 0.7, dev: 0.2, test: 0.1}, take: dev, by: speaker}
  - subset: 0.02
"""


def test_recipes(tmp_path, monkeypatch):
    pool, path = ad.nemo(manifest(tmp_path / "a.json", 500)), tmp_path / "recipe.yaml"
    dev = pool.split(SHARES, by="speaker")["dev"]
    path.write_text(RECIPE)
    assert names(ad.from_yaml(path)) == names(dev.subset(0.02)) < names(dev)
    monkeypatch.setitem(STAGES.users, "subset", lambda least: ad.FilterDuration(least))
    assert names(ad.from_yaml(path)) == names(dev)
    path.write_text(RECIPE.replace("take: dev", "take: deb"))
    with pytest.raises(ad.ConfigError, match="unknown part 'deb'; did you mean 'dev'"):
        ad.from_yaml(path)


def test_a_members_subset_is_read_with_the_recipes_options(tmp_path, server):
    server.token = "Bearer dummy"
    manifest(tmp_path / "a.json", 100)
    (path := tmp_path / "recipe.yaml").write_text(
        f"source: [{{source: {{nemo: '{server.url}/a.json'}}, stages: [subset: 0.01]}}]\n"
        "options: {storage_options: {headers: {Authorization: Bearer dummy}}}"
    )
    assert 32 < sum(sample.duration for sample in ad.from_yaml(path)) <= 36


@pytest.mark.parametrize("read", [ad.nemo, ad.table, ad.conversations])
def test_a_row_keeps_its_side_when_the_corpus_gains_a_folder(tmp_path, read):
    def dev(*folders):
        rows = [{"text": f"{n}"} if read is ad.conversations else row(f"{n}.wav") for n in range(60)]
        paths = [write_manifest(tmp_path / folder / "m.jsonl", rows) for folder in folders]
        part = read(paths).split(SHARES)["dev"]
        return {each.origin.line for each in part if each.origin.manifest == str(paths[0])}

    assert dev("a/x") == dev("a/x", "a/y") == dev("a/x", "a/y", "b") != set()


def test_rows_that_repeat_a_name_stay_together(tmp_path):
    path = write_manifest(tmp_path / "m.json", [row(f"{n}.wav", task=task) for task in "ab" for n in range(50)])
    for found in sides(ad.nemo(path).split(SHARES)).values():
        assert {f"{name}#2" for name in found if "#" not in name} == {name for name in found if "#" in name} != set()


def test_a_members_split_does_not_depend_on_the_splits_of_others():
    en = ad.Pipeline(samples(100))
    de = ad.Pipeline(samples(50)).split({"use": 9, "test": 1})["use"]
    mixed = ad.mix({"en": en, "de": de}).split(SHARES)["dev"].options(window_rows=200)
    assert {each.id for each in itertools.islice(mixed, 200) if each.origin.corpus == "en"} == names(
        en.split(SHARES)["dev"]
    )
    assert names((en + de).split(SHARES)["dev"]) == names(en.split(SHARES)["dev"]) | names(de.split(SHARES)["dev"])
    with pytest.raises(ad.ConfigError, match="split the chain before you shuffle it"):
        (en + de).then(ad.Shuffle()).split(SHARES)
