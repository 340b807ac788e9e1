import warnings

import pytest

import asrdata as ad
from tests.engine.simulate import in_memory


def start(pipeline, ranks, workers):
    return ad.Loader(pipeline.options(rank=0, world_size=ranks), workers).state_dict()["lanes"]


@pytest.mark.parametrize(("ranks", "workers", "lanes"), [(8, 8, 16), (64, 8, 128), (5, 6, 10), (256, 8, 128)])
def test_many_workers_on_one_lane_are_told_what_to_set(ranks, workers, lanes):
    pipeline = in_memory([1] * 200).then(ad.BatchBySize(1), ad.Decode())
    with pytest.warns(UserWarning, match=rf"{ranks * workers} workers plans every row.*lanes={lanes} and use \.repeat"):
        assert start(pipeline, ranks, workers) == 1
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*lanes")
        assert start(pipeline.options(lanes=lanes).repeat(), ranks, workers) == lanes
        assert start(pipeline.options(lanes=1), ranks, workers) == start(pipeline, 2, 4) == 1
