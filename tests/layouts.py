"""The same clips in every layout, written without the package."""

import gzip
import json

import numpy as np

import asrdata as ad
from tests.corpus import RATE, encode, noise, wav, write_manifest, write_tar

CLIPS = {f"7-{n // 5}-{n:04d}": (0.05 + n % 4 * 0.02, f'"NA  {n}, می\u200cرود') for n in range(13)}
"""Seconds and text, by key. The audio is `noise` of the key."""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def skipping(pipeline):
    """The ids delivered, and the report."""
    pipeline = pipeline.options(on_error="skip")
    return [sample.id for sample in pipeline], pipeline.report()


def audio_of(key):
    return noise(round(CLIPS[key][0] * RATE), key)


def decoded(pipeline):
    return list(pipeline.then(ad.Decode()))


def assert_clips(samples):
    assert [sample.text for sample in samples] == [text for _, text in CLIPS.values()]
    assert all(np.array_equal(sample.audio, audio_of(key)) for sample, key in zip(samples, CLIPS, strict=True))


def cut(key, seconds, text, source, type="file"):
    sources = [{"type": type, "channels": [0], "source": source}]
    return {
        "id": key,
        "start": 0,
        "duration": seconds,
        "channel": 0,
        "supervisions": [{"id": key, "recording_id": key, "start": 0, "duration": seconds, "text": text}],
        "recording": {"id": key, "sources": sources, "sampling_rate": RATE, "duration": seconds},
        "type": "MonoCut",
    }


def write_parquet(path, rows, **options):
    import pyarrow.parquet

    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, **options)
    return path


def _loose(pattern):
    return {pattern.format(key): wav(seconds, key) for key, (seconds, _) in CLIPS.items()}


def _lines(pattern, keys=CLIPS):
    return "".join(pattern.format(key=key, text=CLIPS[key][1]) + "\n" for key in keys)


def _thirds():
    return enumerate(list(CLIPS)[start : start + 5] for start in range(0, len(CLIPS), 5))


def _keyed(folder):
    for number, keys in _thirds():
        pairs = ([(f"{key}.txt", CLIPS[key][1].encode()), (f"{key}.wav", wav(CLIPS[key][0], key))] for key in keys)
        write_tar(folder / f"train-{number}.tar", [member for pair in pairs for member in pair])


def _wenet_shards(folder):
    _keyed(folder)
    write(folder, {"data.list": "train-0.tar\ntrain-1.tar\ntrain-2.tar\n"})


def _wenet_raw(folder):
    rows = [{"key": key, "wav": f"{key}.wav", "txt": text} for key, (_, text) in CLIPS.items()]
    write_manifest(write(folder, _loose("{}.wav")) / "data.list", rows)


def _cuts(folder):
    rows = [cut(key, *clip, f"{key}.wav") for key, clip in CLIPS.items()]
    write_manifest(write(folder, _loose("{}.wav")) / "cuts.jsonl", rows)


def _shar(folder):
    for number, keys in _thirds():
        pairs = ([(f"{key}.wav", wav(CLIPS[key][0], key)), (f"{key}.json", b"{}")] for key in keys)
        write_tar(folder / f"recording.{number:06d}.tar", [member for pair in pairs for member in pair])
        lines = "".join(json.dumps(cut(key, *CLIPS[key], "", "shar")) + "\n" for key in keys)
        write(folder, {f"cuts.{number:06d}.jsonl.gz": gzip.compress(lines.encode())})


def _parquet(folder, compression="none"):
    for number, keys in _thirds():
        rows = [{"audio": {"bytes": wav(CLIPS[key][0], key), "path": "a.wav"}, "text": CLIPS[key][1]} for key in keys]
        write_parquet(folder / f"data/train-{number}-of-3.parquet", rows, row_group_size=2, compression=compression)


def _audiofolder(folder):
    rows = [{"file_name": f"data/{key}.wav", "text": text} for key, (_, text) in CLIPS.items()]
    write_manifest(write(folder, _loose("data/{}.wav")) / "metadata.jsonl", rows)


def _librispeech(folder):
    for number, keys in _thirds():
        files = {f"{key}.flac": encode(audio_of(key), "FLAC") for key in keys}
        write(folder / f"dev/7/{number}", files | {f"7-{number}.trans.txt": _lines("{key} {text}", keys)})


def _kaldi(folder):
    write(folder, _loose("{}.wav") | {"wav.scp": _lines("{key} {key}.wav"), "text": _lines("{key} {text}")})


def _common_voice(folder):
    write(folder, _loose("clips/{}.mp3") | {"train.tsv": "path\tsentence\tage\n" + _lines("{key}.mp3\t{text}\t")})


def _ljspeech(folder):
    write(folder, _loose("wavs/{}.wav") | {"metadata.csv": _lines("{key}|{text}|other")})


def _table(folder):
    write(folder, _loose("audio/1/{}.wav") | {"list.txt": _lines("{key}|speaker|{text}")})


def _text_files(folder):
    write(folder, _loose("wav/{}.wav") | {f"txt/{key}.txt": text for key, (_, text) in CLIPS.items()})


LAYOUTS = {
    "webdataset": (_keyed, "webdataset: '*.tar'"),
    "wenet shards": (_wenet_shards, "wenet: data.list"),
    "wenet raw": (_wenet_raw, "wenet: data.list"),
    "cuts": (_cuts, "lhotse_cuts: cuts.jsonl"),
    "shar": (_shar, "lhotse_shar: ."),
    "kaldi": (_kaldi, "kaldi: ."),
    "common voice": (_common_voice, "common_voice: {path: ., split: train}"),
    "parquet": (_parquet, "hf_parquet: data/*.parquet"),
    "compressed parquet": (lambda folder: _parquet(folder, "snappy"), "hf_parquet: data"),
    "audiofolder": (_audiofolder, "audiofolder: ."),
    "librispeech": (_librispeech, "librispeech: dev"),
    "ljspeech": (_ljspeech, "ljspeech: ."),
    "table": (_table, "table: {path: list.txt, root: audio, text: 2}"),
    "text files": (_text_files, "text_files: ."),
}
"""What writes it into a folder, and its source in a recipe there."""


def written(layout, folder):
    LAYOUTS[layout][0](folder)
    return folder


def put(folder, files):
    """As `write`, but a number stands for so many seconds of audio."""
    return write(folder, {name: wav(c, name) if isinstance(c, int | float) else c for name, c in files.items()})


def heard(pipeline):
    """Each sample's text and its length once it is decoded."""
    return [(sample.text, round(sample.audio.shape[-1] / RATE, 3)) for sample in decoded(pipeline)]
