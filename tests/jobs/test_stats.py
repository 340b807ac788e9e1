import multiprocessing

import pytest
import torch

import asrdata as ad
from asrdata.jobs.stats import measure_all
from tests.corpus import write_tarred


def test_an_error_in_adding_up_stops_the_workers(tmp_path):
    uneven = ad.Map(lambda s: s.replace(features=torch.zeros(5, 3 if s.id == "s0_0.wav" else 4)))
    pipeline, before = write_tarred(tmp_path, [2] * 4).pipeline(ad.Decode(), uneven), multiprocessing.active_children()
    with pytest.raises(ad.DataError) as raised:
        measure_all(pipeline, 2)
    assert set(multiprocessing.active_children()) <= set(before)
    raised.match("has 4 dimensions")
