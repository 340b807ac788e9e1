"""States of revision 0, where a correction has since changed the plan."""

import itertools
import warnings

import pytest

import asrdata as ad
from tests.corpus import encode, ids, noise, wav
from tests.engine.simulate import as_worker
from tests.layouts import write


def released_state(pipeline, batches):
    """As the first release saved it, for a pipeline that it planned in the same way."""
    list(itertools.islice(loader := ad.Loader(pipeline), batches))
    return {key: value for key, value in loader.state_dict().items() if key != "revision"}


def resumed(pipeline, state):
    (loader := ad.Loader(pipeline)).load_state_dict(state)
    return loader


def test_a_folder_in_which_more_audio_is_found_now(tmp_path):
    write(tmp_path, {f"{number}.wav": wav(0.1) for number in range(4)})
    state = released_state(ad.audiofolder(tmp_path), 2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ids(resumed(ad.audiofolder(tmp_path), state)) == ["2.wav", "3.wav"]

    write(tmp_path, {f"1.{ending}": encode(noise(800), ending.upper()) for ending in ("au", "caf", "w64")})
    with pytest.warns(UserWarning, match="open window starts again"):
        loader = resumed(ad.audiofolder(tmp_path).options(), state)
    first = ids(itertools.islice(loader, 3))
    rest = ids(resumed(ad.audiofolder(tmp_path), loader.state_dict()))
    assert first + rest == ["0.wav", "1.au", "1.caf", "1.w64", "1.wav", "2.wav", "3.wav"]

    write(tmp_path, {"9.wav": wav(0.1)})
    with pytest.raises(ad.ConfigError, match="another pipeline"):
        resumed(ad.audiofolder(tmp_path), state)


def odd_numbers(needs_audio):
    def is_odd(sample):
        return int(sample.id) % 2

    numbers = ad.Pipeline(ad.Sample(str(number)) for number in range(2000))
    return numbers.then(ad.Filter(ad.needs_audio(is_odd) if needs_audio else is_odd)).options(window_rows=1000)


def test_a_filter_that_was_planned_repeats_its_open_window_and_loses_nothing():
    state = released_state(odd_numbers(False), 600)
    with pytest.warns(UserWarning, match="open window starts again"):
        loader = resumed(odd_numbers(True), state)
    assert ids(loader) == list(map(str, range(1001, 2000, 2)))
    with as_worker(0, 2), pytest.raises(ad.ConfigError, match=r"a correction.*set_epoch"):
        iter(odd_numbers(True)).load_state_dict(state | {"turn": 0, "world_size": 1})
    with pytest.raises(ad.ConfigError, match="not those that were saved"):
        list(resumed(odd_numbers(True), state | {"revision": 1}))
