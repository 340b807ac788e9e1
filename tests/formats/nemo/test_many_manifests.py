"""Many plain manifests have one index between them."""

import os
from unittest import mock

import pytest

import asrdata as ad
from tests.corpus import row, write_manifest


@pytest.fixture
def manifests(tmp_path):
    return [write_manifest(tmp_path / f"{n}.json", [row(f"{n}_{k}.wav") for k in range(2)]) for n in range(40)]


def test_a_later_start_opens_only_those_that_it_reads(manifests):
    pipeline = ad.nemo(manifests).options(window_rows=2)
    assert len(list(pipeline)) == 80
    with mock.patch("os.open", side_effect=os.open) as opened:
        assert next(iter(pipeline)).id == "0_0.wav"
    assert {call.args[0] for call in opened.mock_calls} & set(map(str, manifests)) == {str(manifests[0])}


def test_an_edit_to_any_of_them_is_seen(manifests):
    assert len(list(ad.nemo(manifests))) == 80
    write_manifest(manifests[20], [row("new.wav")])
    samples = list(ad.nemo(manifests))
    assert (len(samples), samples[40].id, samples[41].origin.row) == (79, "new.wav", 41)
    manifests[30].write_text('[{"audio_filepath": "a.wav"}]')
    with pytest.raises(ad.DataError, match=r"30\.json is a JSON array"):
        list(ad.nemo(manifests))
