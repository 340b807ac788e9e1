"""Build the demo corpus. It needs the `espeak-ng` program: python -m tests.make_demo_corpus"""

import io
import itertools
import subprocess
from pathlib import Path

import numpy as np
import soundfile
import soxr

from tests.corpus import encode, write_manifest, write_tar

FOLDER = Path(__file__).parents[1] / "asrdata/cli/demo_corpus"
RATE = 16_000
VOICES = ["en-us", "en-gb", "en-us+f3"]
CLIPS = [
    ["open the door", "turn left at the light", "stop", "play the next song", "what time is it",
     "set a timer for ten minutes", "call home", "read the last message again"],
    ["close the window", "turn right after the bridge", "go", "make it louder", "will it rain today",
     "wake me at seven", "lights off", "add bread and milk to the list"],
    ["lock the door", "how far is the station", "yes", "play it again", "no thank you",
     "remind me to water the plants", "lights on", "this row is marked"],
]  # fmt: skip
TALK = ["good morning", "the train leaves at nine", "mind the gap", "have a safe trip"]


def speak(text, voice):
    wav = subprocess.run(["espeak-ng", "-v", voice, "--stdout", text], capture_output=True, check=True).stdout
    audio, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    audio = soxr.resample(0.8 * audio, rate, RATE)
    return audio[: len(audio) // 160 * 160]


def write_shard(number, members, rows):
    write_tar(FOLDER / f"audio_{number}.tar", {name: encode(audio, "FLAC") for name, audio in members.items()})
    rows = [{**row, "lang": "en", "synthesised": True, "shard_id": number} for row in rows]
    write_manifest(FOLDER / f"sharded_manifests/manifest_{number}.json", rows)


def main():
    voices = itertools.cycle(VOICES)
    for number, texts in enumerate(CLIPS):
        members = {f"clip_{number}_{index}.flac": speak(text, next(voices)) for index, text in enumerate(texts)}
        rows = [
            {"audio_filepath": name, "duration": len(audio) / RATE, "text": text}
            for (name, audio), text in zip(members.items(), texts, strict=True)
        ]
        if number == len(CLIPS) - 1:
            rows[-1]["_skipme"] = "an example of a row that curation rejected"
        write_shard(number, members, rows)

    parts = [speak(text, VOICES[0]) for text in TALK]
    starts = np.cumsum([0, *map(len, parts)]).tolist()
    rows = [
        {
            "audio_filepath": f"talk-sub{index}.flac" if index else "talk.flac",
            "offset": starts[index] / RATE,
            "duration": len(parts[index]) / RATE,
            "text": text,
        }
        for index, text in enumerate(TALK)
    ]
    write_shard(len(CLIPS), {"talk.flac": np.concatenate(parts)}, rows)


if __name__ == "__main__":
    main()
