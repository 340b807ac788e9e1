import os
import tarfile

import pytest

import asrdata as ad
from asrdata.storage.tar import read_members
from tests.corpus import write_tar

MEMBERS = {"a.wav": b"x" * 700, "empty.wav": b"", "d/" + "long" * 20 + "/" + "é" * 30 + ".wav": b"y" * 512}


def contents(path):
    return [(name, blob.read()) for name, blob in read_members(str(path))]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_formats(tmp_path, format):
    assert contents(write_tar(tmp_path / "a.tar", MEMBERS, format=format)) == list(MEMBERS.items())


def test_real_tars_agree_with_tarfile(data):
    paths = list(data.rglob("*.tar"))
    assert len(paths) >= 3
    for path in paths:
        with tarfile.open(path) as tar:
            assert contents(path) == [(member.name, tar.extractfile(member).read()) for member in tar]


def test_clutter_is_ignored(tmp_path):
    members = {"./": None, "./d": None, "./d/._a.wav": b"fork", "./d/a.wav": b"a", "./.x.wav": b"x"}
    assert contents(write_tar(tmp_path / "a.tar", members)) == [("d/a.wav", b"a"), (".x.wav", b"x")]


def test_a_hard_link_has_its_targets_bytes(tmp_path):
    (tmp_path / "a").write_bytes(b"audio")
    os.link(tmp_path / "a", tmp_path / "b")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name in "ab":
            tar.add(tmp_path / name, name)
    assert contents(tmp_path / "a.tar") == [("a", b"audio"), ("b", b"audio")]


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_member_of_8_gib(tmp_path, format):
    member = tarfile.TarInfo("huge")
    member.size = 1 << 33
    with open(tmp_path / "a.tar", "wb") as file:
        file.truncate(file.write(member.tobuf(format)) + member.size + 1024)
    assert [(name, blob.size) for name, blob in read_members(str(tmp_path / "a.tar"))] == [("huge", 1 << 33)]


def test_a_cut_anywhere_is_an_error(tmp_path):
    whole = write_tar(tmp_path / "a.tar", MEMBERS).read_bytes()
    end = whole.rindex(b"y") + 1 + 1024
    for size in {*range(0, end, 512), *range(0, end, 37), end - 1}:
        (tmp_path / "cut.tar").write_bytes(whole[:size])
        with pytest.raises(ad.DataError, match=f"cut at byte {size}"):
            contents(tmp_path / "cut.tar")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda tar: tar[:1540] + b"!" + tar[1541:], "after member 'a.wav'.* wrong checksum"),
        (lambda tar: tar[:1536] + bytes(512) + tar[2048:], "has a hole"),
        (lambda tar: tar + tar, "several archives"),
        (lambda tar: b"<html>" * 200, "not a tar"),
    ],
)
def test_damage(tmp_path, spoil, message):
    path = write_tar(tmp_path / "a.tar", MEMBERS)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ad.DataError, match=message):
        contents(path)


def test_a_tar_that_shrinks_later_is_not_read_short(tmp_path):
    path = write_tar(tmp_path / "a.tar", MEMBERS)
    blob = next(read_members(str(path)))[1]
    os.truncate(path, 600)
    with pytest.raises(ad.DataError, match="became shorter"):
        blob.read()
