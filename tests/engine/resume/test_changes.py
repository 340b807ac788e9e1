"""Going on from a state with another pipeline."""

import gzip
import itertools
import json
import logging
import random
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

import asrdata as ad
from tests.chat import chat_template, clip, talk
from tests.corpus import ids, write_tarred
from tests.engine.simulate import loaders, take


@dataclass(frozen=True)
class Rows(ad.Source):
    """Shards of metadata, with the ids `a0`, `a1` and so on."""

    prefix: str
    sizes: tuple

    def shards(self):
        return [f"{self.prefix}-{number}-of-{size}" for number, size in enumerate(self.sizes)]

    def read(self, shard):
        number = self.shards().index(shard.path)
        for row in range(sum(self.sizes[:number]), sum(self.sizes[: number + 1])):
            yield ad.Sample(f"{self.prefix}{row}", duration=1 + row * 7 % 10, fields={"n": row})


SIZES = {"a": (9, 1, 0, 17, 6, 12, 8), "b": (5, 11, 3, 7), "c": (2, 1, 1)}


def corpus(name):
    return ad.Pipeline(Rows(name, SIZES[name]))


def keep(modulus):
    """Under one name, as a lambda that has been edited is."""
    return ad.Filter(lambda sample: sample.fields["n"] % modulus > 0)


def halves(samples):
    return (
        sample.replace(id=f"{sample.id}-{half}", duration=sample.duration / 2) for sample in samples for half in "xy"
    )


RESHAPING = {
    "none": (),
    "windows": (ad.CutWindows(3, min_seconds=0),),
    "nested windows": (ad.CutWindows(4, min_seconds=0), ad.CutWindows(1.5, min_seconds=0)),
    "own splitter": (halves,),
    "own splitter, then windows": (halves, ad.CutWindows(2, min_seconds=0)),
    "joins as conversations": (ad.JoinClips(10), ad.AsConversation("{audio}", "yes")),
    "joins": (ad.JoinClips(10),),
    "windows, then joins": (ad.CutWindows(3, min_seconds=0), ad.JoinClips(5)),
}


def batching(rng):
    return rng.choice([ad.BatchBySize(rng.randint(1, 7)), ad.BatchByDuration(rng.randint(10, 40))])


def pieces(batches):
    """What has been delivered, as (pass, id). The clips of a joined sample are of the pass of its first."""
    return [
        (origin.pass_number, name)
        for batch in batches
        if not batch.is_filler
        for whole, origin in zip(batch.ids, batch.origins, strict=True)
        for name in whole.split("+")
    ]


def always_kept(name, reshaping, moduli):
    stages = *map(keep, moduli), *RESHAPING[reshaping]
    return {each for sample in corpus(name).then(*stages) for each in sample.id.split("+")}


def run_with_changes(rng, make, lanes, *, endless=False):
    """Stop a few times, each time going on with a new pipeline on another topology. Then run for at least a pass."""
    seen, state = [], None
    for stops_left in reversed(range(rng.randint(2, 4))):
        pipeline = make().options(allow_changes=state is not None, window_rows=12, lanes=lanes)
        if endless and not stops_left:
            later = itertools.chain.from_iterable(pieces([each]) for each in loaders(pipeline, 1, 1, state)[0])
            return pieces(seen) + list(itertools.islice(later, 1200))
        job = loaders(pipeline, rng.randint(1, 3) if lanes == 1 or endless else 1, rng.randint(1, 3), state)
        seen += take(job, rng.randint(0, 7) if stops_left else None)
        if (state := rng.choice(job).state_dict())["epoch"]:
            break
    return pieces(seen)


@pytest.mark.parametrize("reshaping", RESHAPING)
@pytest.mark.parametrize("shape", ["plain", "unshuffled", "corpus shuffle", "lanes", "chain", "merged chain"])
def test_an_epoch_delivers_each_row_once_through_random_changes(shape, reshaping):
    for seed in range(4):
        rng, moduli = random.Random(f"{shape} {reshaping} {seed}"), []

        def make(rng=rng, moduli=moduli):
            moduli.append(rng.choice([3, 5, 99]))
            own, batch = (keep(moduli[-1]), *RESHAPING[reshaping]), batching(rng)
            if shape == "chain":
                return corpus("a").then(*own, ad.Shuffle(), batch) + corpus("b").then(*own, batch)
            if shape == "merged chain":
                return (corpus("a") + corpus("b")).then(*own, ad.Shuffle(), batch)
            shuffle = () if shape == "unshuffled" else (ad.Shuffle(reach="corpus" if "corpus" in shape else "window"),)
            return corpus("a").then(*shuffle, *own, batch)

        counts = Counter(name for _, name in run_with_changes(rng, make, 3 if shape == "lanes" else 1))
        assert max(counts.values()) == 1
        for name in "ab" if "chain" in shape else "a":
            assert always_kept(name, reshaping, moduli) <= counts.keys()


@pytest.mark.parametrize("lanes", [1, 2])
@pytest.mark.parametrize("reshaping", ["none", "windows", "own splitter"])
@pytest.mark.parametrize("shape", ["list", "named", "named, cut in its members", "schedule", "nested"])
def test_each_pass_of_a_mix_delivers_each_row_once_through_random_changes(shape, reshaping, lanes):
    for seed in range(2):
        rng, moduli = random.Random(f"{shape} {reshaping} {lanes} {seed}"), []

        def make(rng=rng, moduli=moduli):
            moduli.append(rng.choice([3, 5, 99]))
            own, shared = [keep(moduli[-1])], list(RESHAPING[reshaping])
            if "members" in shape:
                own, shared = own + shared, []
            names = ["a", "b", "c"] if shape == "list" else ["a", *rng.sample("bc", rng.randint(0, 2))]
            members, weights = {name: corpus(name).then(*own) for name in names}, {n: rng.randint(1, 3) for n in names}
            if shape == "list":
                mixed = ad.mix(members.values(), weights.values())
            elif shape == "nested":
                mixed = ad.mix({"outer": ad.mix(members, weights)})
            else:
                later = dict.fromkeys(names, rng.randint(0, 1)) | {"a": 1}
                mixed = ad.mix(members, {0: weights, 50: later} if shape == "schedule" else later | {"a": 2})
            return mixed.then(*shared, ad.Shuffle(), batching(rng))

        delivered = run_with_changes(rng, make, lanes, endless=True)
        assert len(set(delivered)) == len(delivered)
        assert always_kept("a", reshaping, moduli) <= {name for number, name in delivered if number == 0}


@pytest.mark.parametrize("world_size", [1, 2])
def test_a_repeated_stream_on_lanes(tmp_path, world_size):
    tarred = write_tarred(tmp_path, [5, 9, 4, 8, 6, 7])
    for tar in tarred.tars:
        Path(f"{tar}.gz").write_bytes(gzip.compress(Path(tar).read_bytes()))
    stream = ad.nemo_tarred(tarred.manifests, [f"{tar}.gz" for tar in tarred.tars]).repeat().options(window_rows=6)
    first = loaders(stream.then(ad.Shuffle(), ad.BatchBySize(2), ad.Decode()), world_size, 2)
    seen = take(first, 6 // world_size)
    changed = stream.then(ad.Shuffle(), ad.BatchBySize(1), ad.Decode(8000)).options(allow_changes=True)
    job = loaders(changed, 1, 3, first[0].state_dict())
    lanes, rest = 2 * world_size, take(job, 90)
    first_epoch = [each for n, each in enumerate(rest, 6) if each.position.bookmarks[n % lanes].epoch == 0]
    assert sorted(ids(seen + first_epoch)) == sorted(tarred.names)
    assert rest[0].sample_rate == 8000


def batched(size=4, *stages, name="a", **options):
    return corpus(name).then(*stages, ad.Shuffle(), ad.BatchBySize(size)).options(**{"window_rows": 20} | options)


def saved(pipeline, steps=2):
    job = loaders(pipeline, 1, 1)
    return take(job, steps), job[0].state_dict()


def test_with_no_change_the_option_changes_nothing(caplog):
    seen, state = saved(batched(4, keep(3)))
    rest = take(loaders(batched(4, keep(3), allow_changes=True), 1, 2, state))
    assert [each.ids for each in seen + rest] == [each.ids for each in batched(4, keep(3))]
    assert not caplog.records


def test_a_state_after_a_change_resumes_without_the_option():
    _, state = saved(batched())
    changed = loaders(batched(3, allow_changes=True), 1, 1, state)
    whole = take(loaders(batched(3, allow_changes=True), 1, 1, state))
    at_once, seen, later = changed[0].state_dict(), take(changed, 1), changed[0].state_dict()
    assert ids(take(loaders(batched(3), 1, 2, at_once))) == ids(whole)
    assert ids(seen + take(loaders(batched(3), 1, 2, later))) == ids(whole)


def test_the_log_and_the_refusal_name_the_change(caplog):
    _, state = saved(ad.mix({"a": corpus("a"), "b": corpus("b")}, {"a": 3, "b": 1}).then(ad.BatchBySize(4)))
    changed = ad.mix({"a": corpus("a"), "c": corpus("c")}).then(ad.BatchBySize(2))
    with pytest.raises(ad.ConfigError, match=r"set .options\(allow_changes=True\)") as refusal:
        loaders(changed, 1, 1, state)
    with caplog.at_level(logging.WARNING, "asrdata"):
        loaders(changed.options(allow_changes=True), 1, 1, state)
    assert "Mixture" not in caplog.text
    for told in (
        "BatchBySize(n=4)",
        "BatchBySize(n=2)",
        "mix(weights={'a': 0.75, 'b': 0.25})",
        "new member(s) 'c'",
        "no longer has the member(s) 'b'",
    ):
        assert told in caplog.text
        assert told in str(refusal.value)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (batched(), batched(seed=1), "the seed was 0"),
        (batched(), batched(window_rows=5), "window_rows was 20"),
        (batched(), batched(name="b"), "the data changed"),
        (batched(), corpus("a").then(ad.BatchBySize(4)), "had Shuffle"),
        (batched(), batched(4, ad.JoinClips(9)), "now have JoinClips"),
        (batched(4, ad.CutWindows(3)), batched(4, ad.CutWindows(2)), "CutWindows"),
        (batched(4, ad.CutWindows(3)), batched(4, ad.SpeedPerturb(), ad.CutWindows(3)), "SpeedPerturb"),
        (batched(4, ad.CutWindows(3)), batched(4, ad.Map(str), ad.CutWindows(3)), "could alter the pieces"),
        (batched(4, halves), batched(), "has split some of its rows"),
        (*(batched(n, ad.JoinClips(20), ad.CutWindows(3)) for n in (3, 4)), "belongs to no one row"),
        (*(ad.mix([corpus("a"), corpus("b")], [1, n]).then(ad.BatchBySize(4)) for n in (1, 0)), "the data changed"),
        (*(ad.mix({"x": corpus(name)}).then(ad.BatchBySize(4)) for name in "ab"), "in the member 'x', the data"),
    ],
)
def test_what_cannot_be_followed_is_refused(old, new, cause):
    with pytest.raises(ad.ConfigError, match=f"{cause}.*") as refusal:
        loaders(new.options(allow_changes=True), 1, 1, saved(old)[1])
    assert "start afresh with set_epoch(1)" in str(refusal.value)


def test_new_weights_apply_at_once_with_no_catching_up():
    def mixed(weights):
        return ad.mix([corpus("a"), corpus("b")], weights).then(ad.BatchBySize(10)).options(window_rows=100)

    _, state = saved(mixed([9, 1]), 55)
    rest = take(loaders(mixed([1, 3]).options(allow_changes=True), 1, 1, state), 10)
    assert Counter(name[0] for name in ids(rest)) == {"a": 25, "b": 75}


@pytest.mark.parametrize("is_mix", [False, True])
def test_a_state_of_version_1_repeats_its_open_window_and_says_so(is_mix):
    def pipeline(size, weight):
        start = ad.mix([corpus("a"), corpus("b")], [weight, 1]) if is_mix else corpus("a")
        return start.then(ad.Shuffle(), ad.BatchBySize(size)).options(window_rows=20, allow_changes=True)

    seen, state = saved(pipeline(4, 1), 8)
    state = {key: value for key, value in state.items() if key not in ("used", "frames", "parked", "splitters", "code")}
    with pytest.warns(UserWarning, match="version 1.*may come twice"):
        rest = take(loaders(pipeline(3, 2), 1, 1, state | {"version": 1}), 40)
    counts = Counter(pieces(seen + rest))
    assert 0 < sum(count > 1 for count in counts.values()) <= 12
    assert {name for number, name in counts if not number} >= {each.id for each in corpus("a")}
    with pytest.raises(ad.ConfigError, match=r"these stages have changed: .*CutWindows"):
        loaders(corpus("a").then(ad.CutWindows(3), ad.Shuffle(), ad.BatchBySize(4)), 1, 1, state | {"version": 1})


def test_a_stage_that_hides_its_rows_repeats_them_and_says_so():
    hide = ad.Map(lambda sample: ad.Sample(sample.id.upper()))
    seen, state = saved(batched(4, hide))
    with pytest.warns(UserWarning, match="renamed, joined or copied"):
        rest = take(loaders(batched(3, hide, allow_changes=True), 1, 1, state))
    assert len(ids(rest)) == len(set(ids(seen + rest))) == 53


def test_real_workers_a_trainer_that_reads_ahead_and_torchdata():
    loader = ad.Loader(batched(), 2)
    seen = list(itertools.islice(loader, 9))
    state = loader.state_dict(after=seen[1])
    resumed = ad.Loader(batched(3, allow_changes=True), 1)
    resumed.load_state_dict(json.loads(json.dumps(state)))
    assert sorted(ids(seen[:2] + list(resumed))) == sorted(each.id for each in corpus("a"))
    first, second = (StatefulDataLoader(batched(size, allow_changes=True), batch_size=None) for size in (4, 3))
    seen = list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert sorted(ids(seen + list(second))) == sorted(each.id for each in corpus("a"))


def test_the_state_grows_by_about_a_bit_a_row():
    pipeline = ad.Pipeline(Rows("r", (5000,) * 4)).then(ad.Shuffle(), ad.BatchBySize(100))
    assert len(json.dumps(saved(pipeline, 100)[1])) < 20_000 / 8 * 4 / 3 + 700


@pytest.mark.parametrize("damage", [{"used": {"0": "AAAA"}}, {"used": {"x": ""}}, {"windows": ["0 0 0 0 -1 0|A"]}])
def test_a_damaged_record_is_refused(damage):
    with pytest.raises(ad.ConfigError, match="damaged"):
        loaders(batched(3, allow_changes=True), 1, 1, saved(batched())[1] | damage)


def pairs(samples):
    samples = iter(samples)
    return (a.replace(id=f"{a.id}+{b.id}") for a, b in zip(samples, samples, strict=False))


def twice(samples):
    return (sample for sample in samples for _ in range(2))


@pytest.mark.parametrize("stage", [pairs, twice])
def test_joins_and_copies_of_ones_own_lose_nothing_and_are_told(stage):
    def pipeline(size):
        return corpus("a").then(stage, ad.Shuffle(), ad.BatchBySize(size)).options(allow_changes=True)

    seen, state = saved(pipeline(4))
    with pytest.warns(UserWarning, match="may come twice"):
        rest = take(loaders(pipeline(3), 1, 1, state))
    assert Counter(pieces(seen + rest)) >= Counter(pieces(pipeline(4)))


def test_a_set_that_a_filter_reads_may_change_on_several_lanes():
    def pipeline(bad):
        return batched(4, ad.Filter(lambda sample: sample.id not in bad), lanes=2, allow_changes=True)

    seen, state = saved(pipeline(set()))
    everything = {sample.id for sample in corpus("a")}
    bad = set(sorted(everything - set(ids(seen)))[::3])
    assert sorted(ids(seen + take(loaders(pipeline(bad), 1, 1, state)))) == sorted(everything - bad)


@pytest.mark.parametrize("workers", [0, 2])
def test_editing_a_list_does_not_disturb_the_run_that_reads_it(tmp_path, workers):
    (path := tmp_path / "bad.txt").write_text("a1\n")
    loader = ad.Loader(batched(4, ad.Exclude(path), lanes=2), workers)
    seen = list(itertools.islice(loader, 2))
    late = sorted({sample.id for sample in corpus("a")} - {"a1", *ids(seen)})[::4]
    path.write_text("\n".join(["a1", *late]))
    state = loader.state_dict()
    rest = take(loaders(batched(4, ad.Exclude(path), lanes=2, allow_changes=True), 1, 1, state))
    assert len(ids(seen + rest)) == len(set(ids(seen + rest)) - set(late)) == 52 - len(late)
    with warnings.catch_warnings(record=True):
        assert len(set(ids(seen + list(loader)))) == 52


def test_conversations_may_be_packed_otherwise_while_another_member_has_a_row_partly_delivered():
    cut = ad.Pipeline([clip(f"{n}", 1) for n in range(4)]).then(ad.CutWindows(0.25), ad.AsConversation("{audio}", "x"))
    members = {"cut": cut, "text": ad.Pipeline([talk(f"{n}", "hi", "hello") for n in range(16)])}
    template = chat_template()

    def loader(length):
        mixed = ad.mix(members).then(template, ad.Shuffle(), ad.PackTokens(length))
        return ad.Loader(mixed.options(allow_changes=True, window_rows=32))

    def first_pass(batches):
        return [
            (o.corpus, name) for b in batches for name, o in zip(b.ids, b.origins, strict=True) if not o.pass_number
        ]

    before = first_pass(itertools.islice(old := loader(200), 3))
    (new := loader(100)).load_state_dict(old.state_dict())
    counts = Counter(before + first_pass(itertools.islice(new, 70)))
    assert (len(counts), set(counts.values())) == (32, {1})


def test_a_weight_of_0_in_a_list_is_refused_with_the_way_on(tmp_path):
    members = [write_tarred(tmp_path / name, [4]).pipeline() for name in "ab"]

    def loader(weights):
        return ad.Loader(ad.mix(members, weights).then(ad.BatchBySize(2)).options(allow_changes=True, window_rows=8))

    next(iter(old := loader([1, 1])))
    with pytest.raises(ad.ConfigError, match=r"a weight of 0 removes a member\. A tiny weight"):
        loader([1, 0]).load_state_dict(old.state_dict())
    (new := loader([1, 1e-9])).load_state_dict(old.state_dict())
    assert {Path(each.shard).parent.name for batch in itertools.islice(new, 8) for each in batch.origins} == {"a"}
