"""A source that is written outside the package gets all that a built-in layout has."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import DataLoader
from typer.testing import CliRunner

import asrdata as ad
from asrdata.cli import app
from asrdata.model.registry import SOURCES
from asrdata.testing import check_source
from tests.corpus import RATE, ids, noise, wav
from tests.engine.simulate import loaders, run_job, take
from tests.layouts import write

TALKS, LINES = 4, 6
GOOD = [f"talk{talk}/{line}" for talk in range(TALKS) for line in range(1, LINES + 1) if (talk, line) != (1, 4)]
ACROSS = ad.Shuffle(reach="corpus")


@dataclass(frozen=True)
class Talks(ad.Source):
    """Lines of `start end text`, beside a recording of the same name."""

    root: str
    prefix: str = ""

    def shards(self):
        return sorted(Path(self.root).glob("*.times"))

    def read(self, shard):
        path = Path(shard.path)
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if len(cells := line.split(maxsplit=2)) < 3:
                yield ad.DataError("too few columns", line=number)
                continue
            start, end = float(cells[0]), float(cells[1])
            audio = path.with_suffix(".wav")
            yield ad.Sample(f"{path.stem}/{number}", self.text(cells[2]), None, start, end - start, source=audio)

    def text(self, cell):
        return self.prefix + cell

    @classmethod
    def recognise(cls, path):
        return cls(str(path)) if any(path.glob("*.times")) else None


@dataclass(frozen=True)
class Given(ad.Source):
    """Whatever a test needs."""

    listed: object
    rows: object = None

    def shards(self):
        return self.listed

    def read(self, shard):
        return self.rows(shard)


@pytest.fixture
def root(tmp_path):
    files = {}
    for talk in range(TALKS):
        lines = [f"{n / 2} {n / 2 + 0.25 + talk / 16} word {n}" if (talk, n) != (1, 3) else "1.5" for n in range(LINES)]
        files |= {f"talk{talk}.times": "\n".join(lines), f"talk{talk}.wav": wav(3, talk)}
    return write(tmp_path / "talks", files)


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(SOURCES, "users", {})
    ad.register_source(Talks)


def skipping(root, *stages, **arguments):
    return ad.Pipeline(Talks(str(root), **arguments)).then(*stages).options(on_error="skip", window_rows=6)


def test_a_bad_row_is_raised_with_its_place_or_costs_only_itself(root):
    with pytest.raises(ad.DataError, match=r"talk1\.times line 4: too few columns"):
        list(ad.Pipeline(Talks(str(root))))
    samples = list(pipeline := skipping(root, ad.Decode()))
    assert [sample.id for sample in samples] == GOOD
    assert np.array_equal(samples[1].audio, noise(3 * RATE, 0)[RATE // 2 : 3 * RATE // 4])
    assert pipeline.report() == ad.Report(delivered=23, skipped={"Talks": 1})


@pytest.mark.parametrize("shuffle", [ad.Shuffle(), ACROSS])
def test_ranks_share_it_and_resume_on_another_topology_after_it_moved(root, shuffle):
    stages = shuffle, ad.BatchBySize(2)
    received, report = run_job(skipping(root, *stages), 3, 2)
    assert sorted(name for rank in received for name in ids(rank)) == GOOD
    assert (report.rows, report.skipped) == (24, {"Talks": 1})

    before = take(job := loaders(skipping(root, *stages), 2, 2), 2)
    state, moved = job[0].state_dict(), shutil.move(root, root.with_name("moved"))
    after = take(loaders(skipping(moved, *stages), 3, 1, state))
    assert sorted(ids(before + after)) == GOOD


def test_a_state_knows_the_stored_name_and_the_files(root):
    class Renamed(Talks):
        stored_name = "Talks"

    class Other(Talks):
        pass

    state = ad.Loader(ad.Pipeline(Talks(str(root)))).state_dict()
    ad.Loader(ad.Pipeline(Renamed(str(root)))).load_state_dict(state)
    with pytest.raises(ad.ConfigError, match=r"had 'Talks' and now have 'Other'"):
        ad.Loader(ad.Pipeline(Other(str(root)))).load_state_dict(state)
    (root / "talk2.times").write_text("0 1 shorter")
    with pytest.raises(ad.ConfigError, match="the data changed, in the sizes"):
        ad.Loader(ad.Pipeline(Talks(str(root)))).load_state_dict(state)


def test_the_index_lasts_until_a_shard_an_argument_or_the_code_changes(root, monkeypatch):
    def texts(**arguments):
        return {sample.id: sample.text for sample in skipping(root, ACROSS, **arguments)}

    assert texts()["talk0/1"] == "word 0"
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_text", None)
        assert sorted(texts()) == GOOD
    assert texts(prefix="> ")["talk0/1"] == "> word 0"
    (root / "talk0.times").write_text("0 1 edited")
    assert texts()["talk0/1"] == "edited"
    monkeypatch.setattr(Talks, "text", lambda self, cell: cell.upper())
    assert texts()["talk0/1"] == "EDITED"


def test_it_also_follows_a_function_among_the_arguments_and_an_inherited_read(root, monkeypatch):
    @dataclass(frozen=True)
    class Cased(Talks):
        case: object = None

        def read(self, shard):
            return (ad.Sample(row.id, self.case(row.text)) for row in super().read(shard) if hasattr(row, "id"))

    def texts(case):
        return {sample.text[:4] for sample in ad.Pipeline(Cased(str(root), case=case)).then(ACROSS)}

    assert (texts(str.lower), texts(str.upper)) == ({"word"}, {"WORD"})
    monkeypatch.setattr(Talks, "read", lambda self, shard: [ad.Sample(shard.path, "new")])
    assert texts(str.upper) == {"NEW"}


def test_two_sources_on_the_same_files_are_mixed_and_keep_their_own_indexes(root):
    mixed = ad.mix([skipping(root, prefix="a"), skipping(root, prefix="b")], "hours").then(ACROSS)
    drawn = [sample for sample, _ in zip(mixed, range(48), strict=False)]
    assert [sample.text[0] for sample in drawn].count("a") == 24


def test_headers_are_read_once_and_again_when_a_file_changes(root, monkeypatch):
    source = Given(sorted(root.glob("*.wav")), lambda shard: [ad.Sample(shard.path, source=shard.path)])
    pipeline = ad.Pipeline(source).then(ad.FilterDuration(0, 9))
    assert [sample.duration for sample in pipeline] == [3] * 4
    with monkeypatch.context() as patch:
        patch.setattr("asrdata.stages.duration.open_recording", None)
        assert [sample.sample_rate for sample in pipeline] == [RATE] * 4
    (root / "talk0.wav").write_bytes(wav(1))
    assert [sample.duration for sample in pipeline] == [1, 3, 3, 3]


@pytest.mark.parametrize("shuffle", [ad.Shuffle(), ACROSS])
def test_rows_are_numbered_for_attach_lines_bad_ones_included(root, shuffle):
    list(skipping(root, shuffle))
    lines = write(root, {"lines": "\n".join(map(str, range(24)))}) / "lines"
    numbers = {sample.id: int(sample.fields["n"]) for sample in skipping(root, ad.AttachLines("n", lines), shuffle)}
    assert numbers == {name: int(name[4]) * LINES + int(name[6]) - 1 for name in GOOD}


@pytest.mark.usefixtures("registered")
def test_recipes_corpus_and_the_commands_know_a_registered_source(root):
    recipe = write(root.parent, {"r.yaml": "source: {talks: {root: talks}}\noptions: {on_error: skip}"}) / "r.yaml"
    assert ids(ad.from_yaml(recipe)) == ids(ad.corpus(root).options(on_error="skip")) == GOOD
    assert CliRunner().invoke(app, ["index", str(recipe), "--workers=0"]).exit_code == 0
    printed = CliRunner().invoke(app, ["check", str(root), "--json", "--workers=0"]).stdout
    assert json.loads(printed) == json.loads(json.dumps(ad.check(root, num_workers=0).as_dict()))
    with pytest.raises(ad.ConfigError, match="built-in source"):
        ad.register_source(Talks, "nemo")


@pytest.mark.usefixtures("registered")
def test_built_in_layouts_are_asked_first(root):
    write(root, {"wav.scp": "only talk0.wav"})
    assert ids(ad.corpus(root)) == ["only"]


def test_check_pack_and_cached(root, tmp_path):
    result = ad.check(ad.Pipeline(Talks(str(root))), num_workers=2)
    ((fault,),) = (kind["listed"] for kind in result.as_dict()["faults"])
    assert (Path(fault["manifest"]).name, fault["line"], fault["message"]) == ("talk1.times", 4, "too few columns")
    assert "1 fault in 24 rows" in str(result)

    expected = list(skipping(root, ad.Decode()))
    assert ad.pack(skipping(root), tmp_path / "pack", 2, num_workers=2).rows == 24
    packed = list(ad.corpus(tmp_path / "pack").then(ad.Decode()))
    assert all(a.text == b.text and a.audio.equal(b.audio) for a, b in zip(expected, packed, strict=True))
    for prefix in "ab":
        cache = ad.cached(skipping(root, ad.Decode(), ad.Fbank(), prefix=prefix), tmp_path / "c.h5", num_workers=0)
        assert [(sample.id, sample.text[0]) for sample in cache] == [(name, prefix) for name in GOOD]


def test_it_reaches_spawned_workers(root):
    pipeline = skipping(root, ACROSS, ad.BatchBySize(4))
    batches = list(DataLoader(pipeline, batch_size=None, num_workers=1, multiprocessing_context="spawn"))
    assert sorted(ids(batches)) == GOOD
    assert all(Path(o.shard).stem == name[:5] for b in batches for name, o in zip(b.ids, b.origins, strict=True))


def test_shards_may_be_folders_subclasses_or_mere_names(root):
    @dataclass(frozen=True)
    class Half(ad.Shard):
        number: int

    halves = Given([Half(root / "talk0.times", n) for n in range(2)], lambda half: [ad.Sample(str(half.number))])
    assert sorted(ids(ad.Pipeline(halves).then(ACROSS))) == ["0", "1"]
    assert sorted(ids(ad.Pipeline(Given(["x", "y"], lambda shard: [ad.Sample(shard.path)])).then(ACROSS))) == ["x", "y"]
    folders = Given([root], lambda shard: [ad.Sample(Path(shard.path, "talk0.times").read_text()[:3])])
    assert ids(ad.Pipeline(folders).then(ACROSS)) == ["0.0"]
    (root / "talk0.times").write_text("new")
    assert ids(ad.Pipeline(folders).then(ACROSS)) == ["new"]


def test_samples_that_the_source_keeps_are_left_alone():
    kept = [ad.Sample("a", fields={"n": 0})]

    def count(sample):
        sample.fields["n"] += 1
        return sample

    pipeline = ad.Pipeline(Given(["x"], lambda shard: kept)).then(ad.Map(count))
    assert [sample.fields["n"] for _ in range(2) for sample in pipeline] == [1, 1]


def raising(shard):
    yield ad.Sample("first")
    raise ad.DataError("unreadable")


def test_a_raised_error_says_that_the_rest_of_the_shard_is_lost():
    pipeline = ad.Pipeline(Given(["x"], raising))
    with pytest.raises(ad.DataError, match=r"shard x: unreadable. The rest of the shard is lost, after 1 row"):
        list(pipeline)
    pipeline = pipeline.options(on_error="skip")
    assert ids(pipeline) == ["first"]
    assert pipeline.report().notes == {
        "Given": 1,
        "row without text": 1,
        "rest of the shard lost after an error in Given; see asrdata.Source": 1,
    }
    with pytest.raises(ad.DataError, match="too many errors"):
        list(ad.Pipeline(Given(list(map(str, range(100))), raising)).options(on_error="skip"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Talks, "an instance of a Source"),
        (Talks("nowhere"), r"Talks\(root='nowhere'.* has no shards"),
        (Given("a.txt"), "a list of paths"),
        (Given({"a", "b"}), "fixed order"),
        (Given([1]), "paths or Shards, not 1"),
        (Given(["a", "a"]), "'a' twice"),
        (Given(["a"], lambda shard: [{"id": 1}]), "a Sample or a DataError"),
    ],
)
def test_a_source_of_the_wrong_shape_is_explained(source, message):
    with pytest.raises(ad.ConfigError, match=message):
        list(ad.Pipeline(source))


def test_check_source_returns_the_rows_of_a_good_one(root):
    rows = check_source(Talks(str(root)))
    assert [getattr(row, "id", None) for row in rows] == [*GOOD[:9], None, *GOOD[9:]]


def counting(seen):
    return lambda shard: seen.append(shard) or [ad.Sample(str(len(seen)))]


@pytest.mark.parametrize(
    ("source", "rule"),
    [
        (Given([]), "has no shards"),
        (Given(["x"], raising), "yield the error instead"),
        (Given(["x"], lambda shard: ["text"]), "other than Samples"),
        (Given(["x"], lambda shard: []), "no sample"),
        (Given(["x", "y"], lambda shard: [ad.Sample("same")]), "repeats the ids 'same'"),
        (Given(["x"], lambda shard: [ad.Sample("a", audio=np.zeros(3))]), "decodes audio"),
        (Given(["x"], lambda shard: [ad.Sample(str(np.random.rand()))]), "global random"),
        (Given(["x"], counting([])), "other rows on a second call"),
        (Given(name for name in "x"), "cannot be pickled"),
    ],
)
def test_each_rule_of_check_source_can_fail(source, rule):
    with pytest.raises(AssertionError, match=rule):
        check_source(source)
