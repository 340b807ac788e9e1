import pytest

import asrdata as ad


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def clip(path, duration=100.0, offset=None, **fields):
    """A row whose audio is never opened."""
    return ad.Sample(str(path), duration=duration, offset=offset, source=str(path), fields=fields)


def attach(paths, *samples, **options):
    """The segments of each sample. A path stands for a row."""
    rows = [each if isinstance(each, ad.Sample) else clip(each) for each in samples]
    return [tuple(each.segments) for each in ad.Pipeline(rows).then(ad.AttachSegments(paths, **options))]


def read(folder, name, content):
    """The segments that one file has for the recording `a`."""
    return attach(write(folder, {name: content}) / name, "a.wav")[0]


def refused(folder, name, content):
    with pytest.raises(ad.DataError) as caught:
        read(folder, name, content)
    return str(caught.value).replace(f"{folder}/", "")


def texts(segments):
    return [each.text for each in segments]


def srt(text):
    return f"1\n00:00:01,000 --> 00:00:02,000\n{text}\n"


def rttm(recording, start, duration, speaker, channel=1):
    return f"SPEAKER {recording} {channel} {start} {duration} <NA> <NA> {speaker} <NA> <NA>\n"
