"""The stored readings of a WebDataset's tar."""

from unittest import mock

import asrdata as ad
from asrdata.formats.shared import keyed
from asrdata.storage.index import open_index
from tests.corpus import wav, write_tar


def test_an_index_of_version_1_is_still_used(tmp_path):
    tar = str(write_tar(tmp_path / "a.tar", {"a.wav": wav(0.1), "a.txt": b"hello"}))
    with mock.patch.object(keyed, "open_index", wraps=open_index) as opened:
        assert [sample.text for sample in ad.webdataset(tar)] == ["hello"]
    key, _ = opened.call_args.args[0]
    open_index(key, (), [tar], lambda store, work: {"readings": [[0, [], "stored", None, {}, 0.1, 16_000]]})
    assert [sample.text for sample in ad.webdataset(tar)] == ["stored"]
