"""Timestamp labels from a chapter with subtitles, and a few steps of openai/whisper-tiny from the Hub."""

import json
import re
import runpy

import numpy as np
import pytest
import soundfile
import torch
from transformers import WhisperConfig, WhisperProcessor

from tests.corpus import write_manifest
from tests.recipes.launch import RECIPES

pytestmark = pytest.mark.xdist_group("recipes")
MODEL = "openai/whisper-tiny"
RATE = 16_000


@pytest.fixture(scope="module")
def recipe():
    return runpy.run_path(str(RECIPES / "whisper/train_long.py"))


def srt_time(samples):
    minutes, milliseconds = divmod(round(samples * 1000 / RATE), 60_000)
    return f"00:{minutes:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"


def write_chapter(data, folder, count):
    """Join that many utterances, with half a second before each. Return the audio, and each text and span."""
    rows = [json.loads(line) for line in (data / "speech/manifest.jsonl").read_text().splitlines()]
    audio, spoken = np.zeros(0, np.float32), []
    for row in [row for row in rows if "237-134500" in row["audio_filepath"]][:count]:
        clip, _ = soundfile.read(data / "speech" / row["audio_filepath"], dtype="float32")
        audio = np.concatenate([audio, np.zeros(RATE // 2, np.float32), clip])
        spoken.append((row["text"].capitalize(), len(audio) - len(clip), len(audio)))
    soundfile.write(folder / "chapter.flac", audio, RATE)
    cues = (f"{n}\n{srt_time(start)} --> {srt_time(end)}\n{text}\n\n" for n, (text, start, end) in enumerate(spoken, 1))
    (folder / "chapter.srt").write_text("".join(cues))
    write_manifest(folder / "manifest.jsonl", [{"audio_filepath": "chapter.flac", "duration": len(audio) / RATE}])
    return audio, spoken


def test_the_timestamps_say_where_each_utterance_lies_in_the_features(recipe, data, tmp_path):
    audio, spoken = write_chapter(data, tmp_path, 43)
    spans = {text: (start, end) for text, start, end in spoken}
    processor = WhisperProcessor.from_pretrained(MODEL, predict_timestamps=True, language="en", task="transcribe")
    tokenizer, heard = processor.tokenizer, []
    for batch in recipe["pipeline"](tmp_path / "manifest.jsonl", tmp_path / "*.srt", tokenizer, WhisperConfig(), 3):
        for features, labels, length in zip(batch.features, batch.labels, batch.label_lengths, strict=True):
            assert (labels[length:] == -100).all()
            text = "".join(tokenizer.convert_ids_to_tokens(labels[:length])).replace("Ġ", " ")
            assert re.fullmatch(r"<\|en\|><\|transcribe\|><\|0\.00\|> .*\d\|><\|endoftext\|>", text)
            assert (labels >= tokenizer.convert_tokens_to_ids("<|0.00|>")).sum() == len(re.findall(r"\d\|>", text))
            parts = re.findall(r"<\|([\d.]+)\|> ([^<]+)<\|([\d.]+)\|>", text)
            first, last = spans[parts[0][1]][0], spans[parts[-1][1]][1]
            for start, words, end in parts:
                expected = [(edge - first) / RATE for edge in spans[words]]
                assert [float(start), float(end)] == pytest.approx(expected, abs=0.012)
                heard.append(words)
            first = round(first * 1000 / RATE) * RATE // 1000  # subtitles count in milliseconds
            own = processor.feature_extractor(audio[first:last], sampling_rate=RATE, return_tensors="pt")
            assert (features.T - own.input_features[0]).abs().mean() < 1e-3
    assert sorted(heard) == sorted(text for text, _, _ in spoken)


def test_the_loss_falls(recipe, data, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    write_chapter(data, tmp_path, 3)
    recipe["main"]([f"{tmp_path}/manifest.jsonl", f"{tmp_path}/*.srt", f"{tmp_path}/tuned", "--steps=2"])
    first, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert last < first < 3, "the pretrained model should know labels of its own format"
    assert (tmp_path / "tuned/model.safetensors").exists()
