from unittest import mock

from tests.cli.test_cache import command
from tests.cli.test_run import RECIPES
from tests.formats.test_deepspeech import write_csv
from tests.formats.test_recognise import write_reazon


def test_an_index_built_ahead_serves_the_recipes(tmp_path):
    write_reazon(tmp_path / "v2", tmp_path / "v2-tsv/small.tsv", 3)
    output = command("index", tmp_path)
    assert "20 rows: 3 samples" in output
    assert "17 x row without a member, such as line 7 ('003/clip.flac')" in output
    with mock.patch("asrdata.formats.tar_table.index.read_table", None):
        assert "20 rows: 3 samples delivered" in command(
            "run", RECIPES / "reazonspeech.yaml", f"root={tmp_path}", "size=small"
        )
    recipe = RECIPES / "tar_table.yaml", f"tars={tmp_path}/v2/*.tar", f"table={tmp_path}/v2-tsv/small.tsv"
    assert "20 rows: 3 samples" in command("index", *recipe)
    assert "20 rows: 3 samples delivered" in command("run", *recipe)


def test_other_layouts(tmp_path, corpus):
    assert "1 rows: 1 samples" in command("index", write_csv(tmp_path, {"a.wav": (1, "a")}))
    assert "6 tars: 45 members" in command("index", corpus.folder)
