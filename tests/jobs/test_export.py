import itertools
import json
import multiprocessing
import os
import signal
import struct

import numpy as np
import pytest
import sentencepiece
import torch

import asrdata as ad
from tests.cli.test_cache import command
from tests.cli.test_run import RECIPES
from tests.corpus import write_tarred
from tests.stages.codec.test_yue import song

LAYOUT = ad.CodecLayout([4, 4], first_id=100, name="levels")


def levels(audio):
    return (audio[:40].reshape(2, 20) * 5 + 2).long()


def read_megatron(prefix):
    """Documents, each a list of sequences."""
    index, data = (prefix.with_name(f"{prefix.name}_text_document.{suffix}").read_bytes() for suffix in ("idx", "bin"))
    magic, version, code, sequences, boundaries = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version, len(index)) == (b"MMIDIDX\0\0", 1, 34 + 12 * sequences + 8 * boundaries)
    lengths, offsets = (
        np.frombuffer(index, "<i4", sequences, 34),
        np.frombuffer(index, "<i8", sequences, 34 + 4 * sequences),
    )
    ends = np.frombuffer(index, "<i8", boundaries, 34 + 12 * sequences)
    found = [
        np.frombuffer(data, {4: "<i4", 8: "<u2"}[code], n, at).tolist() for n, at in zip(lengths, offsets, strict=True)
    ]
    return [found[a:b] for a, b in itertools.pairwise(ends)], code


@pytest.fixture
def pipeline(tmp_path):
    stages = ad.Shuffle(), ad.BatchBySize(2), ad.Decode(), ad.CodecEncode(levels), ad.CodecTokenize(LAYOUT)
    return write_tarred(tmp_path / "corpus", [3, 0, 4, 2], bad={1}).pipeline(*stages, on_error="skip")


def expected(pipeline):
    return sorted((name, batch.tokens[n].tolist()) for batch in pipeline for n, name in enumerate(batch.ids))


def read_back(out, format):
    if format == "npy":
        return [s.tokens.tolist() for s in ad.codec_files(out / "manifest.jsonl").then(ad.CodecTokenize(LAYOUT))]
    if format == "jsonl":
        return [json.loads(line)["text"] for line in out.read_text().splitlines()]
    return [sequence for (sequence,) in read_megatron(out)[0]]


@pytest.mark.parametrize("format", ["npy", "jsonl", "megatron"])
def test_after_a_kill_it_goes_on_from_the_finished_shards(pipeline, tmp_path, format):
    def note(sample, folder=str(tmp_path)):
        with open(f"{folder}/log", "a") as log:
            print(sample.id, file=log)
        if sample.id == "s2_2.wav" and multiprocessing.parent_process() and os.environ.get("DIE"):
            os.kill(os.getpid(), signal.SIGKILL)
        return sample

    def first_run():
        os.environ["DIE"] = "1"
        ad.export(noted, out, format)

    noted, out = pipeline.then(ad.Map(note)), tmp_path / "out/data"
    (killed := multiprocessing.get_context("fork").Process(target=first_run)).start()
    killed.join()
    assert (killed.exitcode, [name for name in os.listdir(out.parent) if name[0] != "."]) == (-signal.SIGKILL, [])
    report = ad.export(noted, out, format, num_workers=2)
    assert (report.rows, report.skipped) == (9, {"damaged audio": 1})
    assert read_back(out, format) == [tokens for _, tokens in expected(pipeline)]
    assert (tmp_path / "log").read_text().count("s0_0") == 1
    assert not [name for name in os.listdir(out.parent) if name[0] == "."]
    with pytest.raises(ad.ConfigError, match="overwrite"):
        ad.export(pipeline, out, format)
    ad.export(pipeline.then(ad.Filter(lambda s: s.id == "s3_0.wav")), out, format, overwrite=True)
    assert len(read_back(out, format)) == 1


def test_shards_of_another_pipeline_are_not_kept(pipeline, tmp_path):
    with pytest.raises(KeyError):
        ad.export(
            pipeline.then(ad.Map(lambda s: s.replace(tokens=s.tokens * 0) if s.id < "s3" else {}[0])),
            tmp_path / "out",
            "jsonl",
        )
    ad.export(pipeline, tmp_path / "out", "jsonl")
    assert read_back(tmp_path / "out", "jsonl") == [tokens for _, tokens in expected(pipeline)]


def test_other_folders_and_the_input_are_never_replaced(pipeline, tmp_path):
    (tmp_path / "speakers/237").mkdir(parents=True)
    (tmp_path / "speakers/manifest.jsonl").touch()
    ad.export(pipeline, tmp_path / "codes")
    for source, out in (
        (pipeline, "speakers"),
        (pipeline, "corpus/audio_0.tar"),
        (ad.codec_files(tmp_path / "codes"), "codes"),
    ):
        with pytest.raises(ad.ConfigError, match="left alone"):
            ad.export(source, tmp_path / out, overwrite=True)


def test_packing_is_refused_and_not_ignored(tmp_path):
    with pytest.raises(ad.ConfigError, match="PackTokens"):
        ad.export(ad.codec_files("a.npy").then(ad.PackTokens(9), ad.CodecTokenize(LAYOUT)), tmp_path / "out", "jsonl")


@pytest.mark.parametrize("change", ["stem", "tokenizer", "vocabulary"])
def test_finished_shards_are_done_again_after_any_change(tmp_path, change):
    def export(out, text_id, vocab_size, last):
        songs = song(tmp_path, [1] * 50, [2] * 50, [(0, 50)]) if last is None else ad.codec_files(tmp_path / "m.jsonl")
        other = ad.Pipeline([ad.Sample("last", codes=last)]).then(
            ad.CodecTokenize(ad.CodecLayout([9], vocab_size=vocab_size))
        )
        first = (
            ad.CodecTokenize(ad.CodecLayout([9]))
            if change == "vocabulary"
            else ad.YueStage1(lambda text: [text_id], "stems")
        )
        ad.export(songs.then(first) + other, tmp_path / out, "megatron")
        return read_megatron(tmp_path / out)

    with pytest.raises(ad.ConfigError, match="needs codes"):
        export("resumed", 1, 9, None)
    if change == "stem":
        np.save(tmp_path / "i.npy", [[3] * 51])
    arguments = 1 + (change == "tokenizer"), 90_000 if change == "vocabulary" else 9, torch.tensor([[1]])
    assert export("resumed", *arguments) == export("fresh", *arguments)


def test_yues_json_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", [[0, 5, 1023]])
    ad.export(ad.codec_files("a.npy").then(ad.CodecTokenize(ad.CodecLayout.yue("xcodec", 0, 1))), "out.jsonl", "jsonl")
    assert (
        tmp_path / "out.jsonl"
    ).read_text() == '{"text": [45334, 45339, 46357], "src": "a.npy", "codec": "xcodec"}\n'


def test_megatrons_worked_example(tmp_path):
    samples = [
        ad.Sample("a", tokens=torch.arange(5), fields={"sequence_lengths": [3, 2]}),
        ad.Sample("b", tokens=torch.arange(4)),
    ]
    ad.export(ad.Pipeline(samples), tmp_path / "x", "megatron")
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQ3i3q3q", 1, 4, 3, 3, 3, 2, 4, 0, 12, 20, 0, 2, 3)
    assert ((tmp_path / "x_text_document.idx").read_bytes(), len(index)) == (index, 94)


def test_the_recipe_for_yue(data, tmp_path):
    texts = [(data / "codec/yue/NOTICE").read_text()[:2000]]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=tmp_path / "sp", vocab_size=330, byte_fallback=True, minloglevel=2
    )
    manifest = data / "codec/yue/example/jsonl/dummy.msa.xcodec_16k.jsonl"
    variables = f"manifest={manifest}", f"tokenizer={tmp_path}/sp.model"
    command("export", RECIPES / "yue_megatron.yaml", tmp_path / "yue", *variables, "--format", "megatron")
    documents, code = read_megatron(tmp_path / "yue")
    assert (code, list(map(len, documents)), documents[0][-1][-1]) == (4, [5] * 4, 32000)
    assert sum(token >= 45334 for sequence in documents[0] for token in sequence) == 2 * 4258


def test_running_again_does_not_get_past_the_ceiling_on_errors(tmp_path):
    corpus = write_tarred(tmp_path / "corpus", [4, 2], bad={0, 1, 2})
    pipeline = corpus.pipeline(ad.Decode(), ad.CodecEncode(levels), on_error="skip", min_errors=1)
    for _ in range(2):
        with pytest.raises(ad.DataError, match="too many errors: 3, or 50%"):
            ad.export(pipeline, tmp_path / "out")
