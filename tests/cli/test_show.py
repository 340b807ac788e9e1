import sys

import pytest
from typer.testing import CliRunner

import asrdata as ad
from asrdata.cli import app
from asrdata.cli.demo import RECIPE
from asrdata.formats import corpus, published
from asrdata.jobs.show.calls import READERS
from asrdata.model.registry import STAGES
from tests.corpus import row, wav, write_manifest, write_tarred
from tests.jobs.check.browser import chromium
from tests.layouts import LAYOUTS, written

MARKUP = "<script>[bold]x[/bold]\x1b[31m\u202e"


def show(*arguments, status=0):
    result = CliRunner().invoke(app, ["show", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def pasted(result):
    """The pipeline that the printed lines give."""
    exec(result.stdout.split("\n\n")[1], names := {})
    return names["pipeline"]


@pytest.mark.parametrize("layout", sorted(LAYOUTS.keys() - {"table"}))
def test_the_call_is_that_of_the_layouts_own_reader(layout, tmp_path):
    within = {"librispeech": "dev", "common voice": "train.tsv", "wenet shards": "data.list"}
    path = written(layout, tmp_path) / within.get(layout, "")
    result, wanted = show(path, "--samples=2"), [sample.id for sample in ad.corpus(path)]
    assert f"ad.{LAYOUTS[layout][1].partition(':')[0]}(" in result.stdout
    assert [sample.id for sample in pasted(result)] == wanted
    assert [block.split("\n")[0].split(",")[0] for block in result.stdout.split("\n\n")[2:]] == wanted[:2]


def test_the_readers_go_by_names_that_layouts_have():
    names = {each.partition(":")[0] for each in [*corpus._LAYOUTS, *corpus._GENERAL, *published.LAYOUTS]}
    assert READERS.keys() <= names


def test_many_tars_are_a_range_and_only_the_first_are_read(tmp_path):
    tarred = write_tarred(tmp_path, [30] + [1] * 11)
    tarred.tars[5].write_bytes(b"not a tar")
    result = show(tmp_path)
    assert result.stdout.startswith("layout: NeMo tars\n")
    assert f"manifest_{{0..11}}.json', '{tmp_path}/audio_{{0..11}}.tar')" in result.stdout
    assert not result.stderr


def test_only_the_start_of_a_table_is_indexed_unless_more_is_needed(tmp_path, monkeypatch):
    measured = []
    monkeypatch.setattr("asrdata.formats.shared.loose.measure", lambda path, _: measured.append(path) or (1.0, 8000))
    (tmp_path / "0.wav").touch()
    (table := tmp_path / "t.csv").write_text("audio,text\n" + "".join(f"{n}.wav,row {n}\n" for n in range(1000)))
    assert "row 2\n" in show(table).stdout
    assert len(measured) == 200
    assert "row 200\n" in show(table, "--samples=201").stdout
    assert len(list(ad.corpus(table))) == 1000


def test_a_reader_that_would_misread_the_path_gives_way_to_corpus(tmp_path):
    write_tarred(tmp_path, [1] * 5)
    for name in "audio_2.tar", "sharded_manifests/manifest_2.json":
        (tmp_path / name).unlink()
    assert "ad.corpus(" in (result := show(tmp_path)).stdout
    assert len(list(pasted(result))) == 4


def test_a_recipe_with_variables_and_a_module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(STAGES, "users", {})
    (tmp_path / "shown-stages.py").write_text(
        "import asrdata\n@asrdata.register_stage\ndef shout(sample): return sample.replace(text='HEY')"
    )
    write_manifest(tmp_path / "m.json", [row(f"{n}.wav", duration=n + 1) for n in range(5)])
    (recipe := tmp_path / "r.yaml").write_text(
        "variables: {least: 0}\nsource: {mix: {pipelines: [nemo: m.json]}}\n"
        "stages: [filter_duration: {min_seconds: '${least}'}, map: shout, shuffle, batch_by_size: 2]"
    )
    result = show(recipe, "least=3", "--import", tmp_path / "shown-stages.py", "--allow-pipes")
    assert "{'least': 3}).options(allow_pipes=True)" in result.stdout
    assert "min_seconds=3" in result.stdout
    assert result.stdout.count("HEY") == 3
    assert min(next(iter(pasted(result).options(window_rows=10))).durations) >= 3


def test_text_stays_text_and_bad_rows_are_passed(tmp_path):
    rows = [row(f"{MARKUP}.wav", text=f"{MARKUP}\n" + "a" * 9000, **{MARKUP: MARKUP}), "no json"]
    result = show(write_manifest(tmp_path / "m.json", rows))
    assert "<script>[bold]x[/bold]\\x1b[31m\\u202e\\n" in result.stdout
    assert not {"\x1b", "\u202e"} & set(result.output)
    assert len(result.stdout) < 2000
    assert "line 2" in result.stderr


def test_wrong_usage_and_an_empty_result(tmp_path):
    manifest = write_manifest(tmp_path / "m.json", [row("a.wav", _skipme=True)])
    assert "does not exist" in show(tmp_path / "absent", status=2).stderr
    assert "takes no variables" in show(manifest, "a=1", status=2).stderr
    assert "left alone" in show(manifest, "--html", manifest, status=2).stderr
    assert "no sample" in show(manifest, "--html", tmp_path / "page.html", status=1).stderr
    assert [each.name for each in tmp_path.iterdir()] == ["m.json"]


def test_the_page_plays_what_it_can_decode(tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(0.5))
    manifest = write_manifest(tmp_path / "m.json", [row("a.wav", 0.5, text=MARKUP), row("absent.wav")])
    show(manifest, "--html", tmp_path / "corpus.html")
    show(RECIPE, "--html", tmp_path / "recipe.html")
    with chromium() as browser:
        page, events = browser.new_page(), []
        page.on("console", lambda message: events.append(message.text))
        page.goto((tmp_path / "corpus.html").as_uri())
        page.wait_for_function("() => document.querySelector('audio').duration == 0.5")
        assert page.locator(".transcript").first.inner_text().startswith("<script>")
        assert "error" in page.locator("article dt").all_inner_texts()
        assert page.inner_text("pre").splitlines() == ["import asrdata as ad", f"pipeline = ad.nemo('{manifest}')"]
        page.goto((tmp_path / "recipe.html").as_uri())
        assert page.locator("audio").count() == page.locator("img[alt^=Features]").count() == 3
        assert not events
