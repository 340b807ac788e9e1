"""Imitations of corpora as they are downloaded, and of toolkits' lists. Each holds the same two utterances."""

import gzip
import json

import pytest

import asrdata as ad
from tests.corpus import wav, write_tar
from tests.layouts import heard, put, skipping

A, B = "the first clip", "another one follows"
TWO = [(A, 0.5), (B, 0.25)]


def giga(name, key, subsets, *more):
    spans = (0.5, 1, A), (1.5, 1.75, B), *more
    segments = [
        {"sid": f"R_S{n}", "speaker": "N/A", "begin_time": start, "end_time": end, key: text, "subsets": subsets}
        for n, (start, end, text) in enumerate(spans)
    ]
    recording = {"aid": "R", "url": "a.mp3", "path": "audio/R.opus", "duration": 2, "segments": segments}
    return {"all.json": json.dumps({"dataset": name, "audios": [recording]}, indent=1), "audio/R.opus": 2}


FLEURS = f"7\t91.wav\tThe 1st.\t{A}\tt h e |\t8000\tMALE\n8\t92.wav\tMore.\t{B}\ta n |\t4000\tMALE\n"
VOXPOPULI = (
    "id_|session_id|speaker_id|original_text|normed_text|start_time|end_time|vad|split|gender\n"
    f'u1|2020-S|7|"A ""|"" b"|{A}|0.5|1.0|[[0.5, 1.0]]|dev|male\nu2|2020-S|None||{B}|1.5|1.75|[]|dev|\n'
    "u3|2020-S|7||bad|0|0.2|[]|invalid|\n"
)
STM = (
    f';; CATEGORY "0"\nTalk 1 Ann 0.5 1 <o,f0,female> {A}\nTalk 1 Ann 1.5 1.75 {B}\n'
    "Talk 1 inter_segment_gap 1.75 2 <o,,unknown> ignore_time_segment_in_scoring\n"
)
SPONTANEOUS = "client_id\taudio_file\tduration_ms\tprompt\ttranscription\tlanguage\tsplit\n" + "".join(
    f"c\t{n}.mp3\t{round(seconds * 1000)}\tWhat do you cook?\t{text}\tWelsh\ttrain\n"
    for n, (text, seconds) in enumerate(TWO)
)
PEOPLE = {
    "identifier": "t",
    "training_data": {"duration_ms": [500, 250], "label": [A, B], "name": ["t/0.flac", "t/1.flac"]},
}


def pairs(audio, text, form="{}"):
    return {name.format(n): c for n, (t, s) in enumerate(TWO) for name, c in [(audio, s), (text, form.format(t))]}


def clips(audio):
    return {audio.format(n): seconds for n, (_, seconds) in enumerate(TWO)}


DOWNLOADS = {  # the path to give, the files, the first sample's language and fields, and the rows marked to ignore
    "MLS": (
        "mls_dutch_opus/dev",
        {"mls_dutch_opus/dev/transcripts.txt": f"1_2_0\t{A}\n1_2_1\t{B}\n"}
        | clips("mls_dutch_opus/dev/audio/1/2/1_2_{}.opus"),
        {"language": "dutch", "speaker": "1", "split": "dev"},
    ),
    "LibriTTS": (
        "dev-clean",
        pairs("dev-clean/1/2/1_2_3_{}.wav", "dev-clean/1/2/1_2_3_{}.normalized.txt")
        | {f"dev-clean/1/2/1_2_3_{n}.original.txt": "Raw." for n in range(2)},
        {"language": "en", "speaker": "1", "split": "dev-clean"},
    ),
    "GigaSpeech": (
        ".",
        giga("GigaSpeech", "text_tn", ["{XL}", "{S}"], (1.75, 2, "<MUSIC>")),
        {"language": "en", "subsets": ["XL", "S"], "split": "train", "speaker": None},
        1,
    ),
    "WenetSpeech": ("all.json", giga("WenetSpeech", "text", ["TEST_NET"]), {"language": "zh", "split": "test_net"}),
    "VoxPopuli": (
        "transcribed_data/de",
        {
            "transcribed_data/de/asr_de.tsv.gz": gzip.compress(VOXPOPULI.encode()),
            "raw_audios/original/2020/2020-S_original.ogg": 2,
        },
        {"language": "de", "speaker": "7", "split": "dev", "original_text": 'A "|" b'},
        1,
    ),
    "FLEURS": (
        "cy_gb/dev.tsv",
        {"cy_gb/dev.tsv": FLEURS, "cy_gb/audio/dev/91.wav": 0.5, "cy_gb/audio/dev/92.wav": 0.25},
        {"language": "cy_gb", "split": "dev"},
    ),
    "People's Speech": (
        "train/clean.json",
        {"train/clean.json": json.dumps(PEOPLE)} | clips("train/clean/t/{}.flac"),
        {"language": "en", "split": "train", "subset": "clean"},
    ),
    "TED-LIUM": ("test", {"test/stm/Talk.stm": STM, "test/sph/Talk.sph": 2}, {"speaker": "Ann", "split": "test"}, 1),
    "VCTK": (
        ".",
        pairs("wav48_silence_trimmed/p1/p1_{}_mic1.flac", "txt/p1/p1_{}.txt")
        | {"speaker-info.txt": "ID AGE\np1 20\n", "wav48_silence_trimmed/p1/p1_0_mic2.flac": 0.1},
        {"language": "en", "speaker": "p1"},
    ),
    "TIMIT": (
        "TEST",
        pairs("TEST/DR1/FAB0/SA{}.WAV", "TEST/DR1/FAB0/SA{}.TXT", "0 8000 {}\n"),
        {"speaker": "FAB0", "region": "DR1", "split": "test"},
    ),
    "Spontaneous Speech": (
        ".",
        {"ss-corpus-cy.tsv": SPONTANEOUS, "ss-reported.tsv": "audio_file\tprompt\treason\n0.mp3\tx\ty\n"}
        | clips("audios/{}.mp3"),
        {"language": "Welsh", "speaker": "c", "split": "train"},
    ),
    "Piper": (".", {"metadata.csv": f"0|ann|{A}\n1|ann|{B}\n"} | clips("wavs/{}.wav"), {"speaker": "ann"}),
    "Piper in wav/": (".", {"metadata.csv": f"0|{A}\n1|{B}\n"} | clips("wav/{}.wav"), {}),
    "Coqui": (
        ".",
        {"metadata.csv": f"audio_file|text|speaker_name\nwavs/0.wav|{A}|ann\nwavs/1.wav|{B}|bo\n"}
        | clips("wavs/{}.wav"),
        {"speaker": "ann"},
    ),
    "Coqui by stem": (
        ".",
        {"metadata.csv": f"id|text|speaker_name\n0|{A}|ann\n1|{B}|bo\n"} | clips("wavs/{}.wav"),
        {"speaker": "ann"},
    ),
    "SpeechBrain": (
        "dev.csv",
        {"dev.csv": f"ID,duration,wav,spk_id,wrd\nu,0.5,$data_root/0.wav,s,{A}\nv,0.25,$data_root/1.wav,s,{B}\n"}
        | clips("{}.wav"),
        {"speaker": "s"},
    ),
    "fairseq": (
        "dev.tsv",
        {"dev.tsv": "/gone/wav\n0.wav\t8000\n1.wav\t4000\n", "dev.wrd": f"{A}\n{B}\n"} | clips("wav/{}.wav"),
        {},
    ),
    "fairseq's letters": (
        "dev.tsv",
        {
            "dev.tsv": "wav\n0.wav\t8000\n1.wav\t4000\n",
            "dev.ltr": "".join(" ".join(t.replace(" ", "|")) + " |\n" for t in (A, B)),
        }
        | clips("wav/{}.wav"),
        {},
    ),
}


@pytest.mark.parametrize("name", DOWNLOADS)
def test_as_downloaded(tmp_path, name):
    path, files, expected, *marked = DOWNLOADS[name]
    pipeline = ad.corpus(put(tmp_path, files) / path)
    assert heard(pipeline) == TWO
    first, _ = pipeline
    assert {key: first.language if key == "language" else first.fields.get(key) for key in expected} == expected
    assert pipeline.report().skipped == ({"_skipme": marked[0]} if marked else {})
    assert not pipeline.report().notes


def test_fleurs_in_its_tar(tmp_path):
    put(tmp_path, {"cy_gb/dev.tsv": FLEURS})
    tar = write_tar(tmp_path / "cy_gb/audio/dev.tar.gz", {"dev/91.wav": wav(0.5), "dev/92.wav": wav(0.25)}, "w:gz")
    assert heard(ad.corpus(tmp_path / "cy_gb")) == TWO
    assert {s.language for s in ad.corpus(tmp_path / "cy_gb")} == {"cy_gb"}
    other = write_tar(tmp_path / "other.tar", {"test/91.wav": wav(0.1)})
    with pytest.raises(ad.DataError, match=r"line 1 .* could be 'test/91\.wav' or an earlier member"):
        list(ad.tar_table([tar, other], tmp_path / "cy_gb/dev.tsv", name_column=1, text_column=3))


@pytest.mark.parametrize(("texts", "cause"), [(f"{A}\n", "fewer"), (f"{A}\n\n{B}\n", "more")])
def test_fairseq_texts_that_are_out_of_step(tmp_path, texts, cause):
    with pytest.raises(ad.DataError, match=rf"dev\.wrd has {cause} lines"):
        list(ad.corpus(put(tmp_path, DOWNLOADS["fairseq"][1] | {"dev.wrd": texts})))


def test_a_split_of_spontaneous_speech(tmp_path):
    put(tmp_path, DOWNLOADS["Spontaneous Speech"][1] | {"ss-corpus-cy.tsv": SPONTANEOUS.replace("train\n", "dev\n", 1)})
    assert heard(ad.common_voice(tmp_path, "train")) == TWO[1:]
    assert skipping(ad.common_voice(tmp_path))[1].notes == {"several splits": 1}


def test_ljspeech_does_not_take_a_speaker_for_the_text(tmp_path):
    assert heard(ad.ljspeech(put(tmp_path, DOWNLOADS["Piper"][1]))) == TWO
    with pytest.raises(ad.ConfigError, match="text=2"):
        ad.ljspeech(put(tmp_path, {"metadata.csv": f"0|Ann Lee|{A}\n1|Ann Lee|{B}\n"}))


def test_the_folder_above_the_splits_lists_them(tmp_path):
    put(
        tmp_path,
        {name.replace("test", split): c for name, c in DOWNLOADS["TED-LIUM"][1].items() for split in ("dev", "test")},
    )
    with pytest.raises(ad.ConfigError, match="name one of its folders 'dev', 'test'"):
        ad.corpus(tmp_path)
