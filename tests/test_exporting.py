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


def test_a_folder_of_other_files_is_never_replaced(pipeline, tmp_path):
    with pytest.raises(ad.ConfigError, match="left alone"):
        ad.export(pipeline, tmp_path / "corpus", overwrite=True)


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
