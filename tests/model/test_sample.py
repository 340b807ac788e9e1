import dataclasses

import asrdata as ad
from asrdata.model.sample import detached


def test_a_copy_has_every_attribute():
    values = {each.name: object() for each in dataclasses.fields(ad.Sample) if each.name != "source"}
    sample = ad.Sample(**values, source=b"sound")
    copy = sample.replace()
    assert copy is not sample
    assert all(getattr(copy, name) is getattr(sample, name) for name in [*values, "source"])


def test_a_source_that_was_set_in_place_can_be_read_in_any_copy():
    sample = ad.Sample("a")
    sample.source = b"sound"
    assert sample.replace().source.read() == detached(sample).source.read() == b"sound"
    assert sample.replace(source=b"other").source.read() == b"other"
