import tempfile

import pytest

from asrdata.errors import StorageError
from asrdata.storage.pipe import read_pipe
from asrdata.storage.scratch import Scratch


@pytest.mark.parametrize("use", [Scratch.create, lambda: list(read_pipe("pipe:echo a"))], ids=["scratch", "pipe"])
def test_an_unusable_temporary_folder_is_named(tmp_path, monkeypatch, use):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(StorageError, match=r"cannot write a temporary file.*No such file.*gone.*TMPDIR"):
        use()
