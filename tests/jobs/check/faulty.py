"""A corpus with one fault of each kind, and ways to check it."""

import json

import numpy as np
from typer.testing import CliRunner

import asrdata as ad
from asrdata.cli import app
from tests.corpus import encode, noise, row, wav, write_manifest, write_tar

FAULTS = {
    ("damaged audio", "cut.wav", "manifest_0.json", 2),
    ("damaged audio", "cut.flac", "manifest_0.json", 3),
    ("malformed row", None, "manifest_0.json", 4),
    ("missing member", "absent.wav", "manifest_0.json", 5),
    ("wrong duration", "short.wav", "manifest_0.json", 6),
    ("member without a row", "stray.wav", None, None),
    ("offset out of range", "long.wav", "manifest_1.json", 3),
    ("segment past the end", "long.wav", "manifest_1.json", 4),
    ("duplicate", "copy.flac", "manifest_1.json", 5),
    ("empty text", "mute.wav", "manifest_1.json", 6),
    ("too much text", "fast.wav", "manifest_1.json", 7),
    ("too little text", "slow.wav", "manifest_1.json", 8),
    ("silence", "quiet.wav", "manifest_1.json", 9),
    ("clipping", "loud.wav", "manifest_1.json", 10),
}
ROWS = {"total": 18, "sound": 3, "faulty": 13, "marked": 2, "filtered": 0, "added": 0}


def write_faulty(folder):
    first = {
        "good.wav": wav(1, "good"),
        "cut.wav": wav(1, "cut")[:-9],
        "cut.flac": encode(noise(16_000, "flac"), "FLAC")[:-2000],
        "short.wav": wav(1, "short"),
        "stray.wav": wav(1, "stray"),
        "known.wav": b"no audio",
    }
    second = {
        "long.wav": wav(3, "long"),
        "copy.flac": encode(noise(16_000, "good"), "FLAC"),
        "mute.wav": wav(1, "mute"),
        "fast.wav": wav(1, "fast"),
        "slow.wav": wav(8, "slow"),
        "quiet.wav": encode(noise(16_000, "quiet") / 1000 + 0.1),
        "loud.wav": encode(np.clip(noise(16_000, "loud") * 4, -1, 1)),
    }
    rows = [
        [
            *(row(name, 1) for name in ("good.wav", "cut.wav", "cut.flac")),
            '{"audio_filepath": "broken',
            *(row("absent.wav", 1), row("short.wav", 2)),
            *(row("known.wav", 1, _skipme="bad"), row("gone.wav", 1, _skipme=True)),
        ],
        [
            *(row("long.wav", 1, offset=offset) for offset in (0, 0.5, 3, 2.5)),
            *(row("copy.flac", 1), row("mute.wav", 1, text=" "), row("fast.wav", 1, text="word " * 20)),
            *(row("slow.wav", 8, text="a"), row("quiet.wav", 1), row("loud.wav", 1)),
        ],
    ]
    for number, members in enumerate((first, second)):
        write_tar(folder / f"audio_{number}.tar", members)
        own = [each if isinstance(each, str) else each | {"shard_id": number} for each in rows[number]]
        write_manifest(folder / f"sharded_manifests/manifest_{number}.json", own)
    return folder


def checked(pipeline, ranks=None, **rules):
    return ad.check(pipeline, ranks=ranks, num_workers=0, **rules).as_dict()


def run(*arguments, status, workers=0):
    result = CliRunner().invoke(app, ["check", *map(str, arguments), f"--workers={workers}"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(*arguments, status=1, workers=0):
    return json.loads(run(*arguments, "--json", status=status, workers=workers).stdout)


def places(result, section="faults"):
    return {
        (kind["kind"], each["member"], each["manifest"] and each["manifest"].rpartition("/")[2], each["line"])
        for kind in result[section]
        for each in kind["listed"]
    }


def counts(result, section="faults"):
    return {kind["kind"]: kind["count"] for kind in result[section]}
