import gzip
import io
import pickle
import sys

import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import asrdata as ad
from tests.corpus import row, write_manifest

TEXTS = ["the cat sat", "a hat that has a cat", "he has the hat"]


def labels(stage, text):
    return next(stage([ad.Sample("x", text=text)])).labels


@pytest.mark.parametrize(
    ("scheme", "expected", "blank"), [("bytes", [195, 169, 32, 97], 256), ("shifted_bytes", [194, 168, 31, 96], 255)]
)
def test_bytes(scheme, expected, blank):
    stage = ad.EncodeText(scheme)
    assert (labels(stage, "é a").tolist(), labels(stage, "").dtype, stage.blank_id) == (expected, torch.int64, blank)
    assert stage.decode(torch.tensor([blank, *expected, -100])) == "é a"


@given(st.text(st.characters(codec="utf-8", min_codepoint=1)), st.sampled_from(["bytes", "shifted_bytes"]))
def test_bytes_round_trip(text, scheme):
    assert ad.EncodeText(scheme).decode(ad.EncodeText(scheme).encode(text)) == text


def test_deepspeechs_own_alphabets(data):
    english = ad.EncodeText(alphabet=data / "deepspeech/alphabets/alphabet.txt")
    assert (english.encode("hi a"), english.blank_id) == ([8, 9, 0, 1], 28)
    for system in "macos", "unix", "windows":
        stage = ad.EncodeText(alphabet=data / f"deepspeech/alphabets/alphabet_{system}.txt")
        assert (stage.decode([0, 1, 2]), stage.blank_id) == ("abc", 3)


@pytest.mark.parametrize(("kind", "mebibytes"), [("alphabet", 16), ("sentencepiece", 256), ("tokenizer", 256)])
def test_a_file_beyond_the_limit_is_refused(tmp_path, kind, mebibytes):
    with open(tmp_path / "large", "wb") as file:
        file.truncate((mebibytes << 20) + 1)
    with pytest.raises(ad.DataError, match=f"large is larger than the limit of {mebibytes} MiB"):
        ad.EncodeText(**{kind: tmp_path / "large"})


def test_the_limit_counts_unpacked_bytes(tmp_path):
    content = b"a\n".ljust(16 << 20, b"#")
    (tmp_path / "a.gz").write_bytes(gzip.compress(content, 1))
    assert ad.EncodeText(alphabet=tmp_path / "a.gz").blank_id == 1
    (tmp_path / "a.gz").write_bytes(gzip.compress(content + b"#", 1))
    with pytest.raises(ad.DataError, match="limit of 16 MiB"):
        ad.EncodeText(alphabet=tmp_path / "a.gz")


def test_alphabet_syntax(tmp_path):
    (tmp_path / "a").write_text("# comment\n \n\\#\n\u2028\nz", "utf-8-sig")
    assert ad.EncodeText(alphabet=tmp_path / "a").encode("z #\u2028") == [3, 0, 1, 2]
    for content, message in ("a\nb\na\n", "line 3: .* twice"), ("a \n", "spaces around"), ("# none\n", "no symbol"):
        (tmp_path / "a").write_text(content)
        with pytest.raises(ad.DataError, match=message):
            ad.EncodeText(alphabet=tmp_path / "a")


def test_an_unknown_character_is_reported_with_its_code_point_and_row(tmp_path):
    (tmp_path / "a").write_text("a\n")
    manifest = write_manifest(tmp_path / "m.json", [row("a"), row("b", text="a\u200ca")])
    with pytest.raises(ad.DataError, match=r"m\.json line 2: .*U\+200C, ZERO WIDTH NON-JOINER"):
        list(ad.nemo(manifest).then(ad.EncodeText(alphabet=tmp_path / "a")))


def check_tokenizer(stage, expected, size):
    assert (labels(stage, TEXTS[1]).tolist(), stage.blank_id) == (expected, size)
    assert pickle.loads(pickle.dumps(stage)).decode(expected) == TEXTS[1]
    with pytest.raises(ad.DataError, match=r"U\+00E9"):
        stage.encode("the cé")


def test_sentencepiece(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=(model := io.BytesIO()), vocab_size=14, minloglevel=2
    )
    (tmp_path / "m.model").write_bytes(model.getvalue())
    expected = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(TEXTS[1])
    check_tokenizer(ad.EncodeText(sentencepiece=tmp_path / "m.model"), expected, 14)
    assert 0 in ad.EncodeText(sentencepiece=tmp_path / "m.model", allow_unknown=True).encode("é")


def test_hugging_face_tokenizers_as_object_file_and_folder(tmp_path):
    own = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    own.pre_tokenizer, own.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    own.train_from_iterator(TEXTS, tokenizers.trainers.BpeTrainer(vocab_size=15, special_tokens=["<unk>"]))
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=own, unk_token="<unk>")
    wrapped.save_pretrained(tmp_path)
    for tokenizer in own, wrapped, tmp_path, tmp_path / "tokenizer.json":
        check_tokenizer(ad.EncodeText(tokenizer=tokenizer), own.encode(TEXTS[1]).ids, 15)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    with pytest.raises(ad.ConfigError, match=r"asrdata\[sentencepiece\]"):
        ad.EncodeText(sentencepiece=tmp_path / "m.model")


@given(
    st.integers(1, 12),
    st.lists(st.integers(0, 1), max_size=6),
    st.integers(1, 3),
    st.sampled_from([ad.PadContext, ad.StackContext]),
)
def test_ctc_fit_agrees_with_torchs_loss(frames, ids, subsampling, context):
    sample = ad.Sample("clip", features=torch.zeros(frames, 2), labels=torch.tensor(ids, dtype=torch.int64))
    output = torch.zeros(frames, 1, 3)[::subsampling].log_softmax(-1)
    loss = torch.nn.functional.ctc_loss(output, sample.labels[None], [len(output)], [len(ids)], blank=2)
    checked = ad.RequireCtcFit(subsampling)(context(9)([sample]))
    if loss.isfinite():
        assert len(list(checked)) == 1
    else:
        with pytest.raises(ad.DataError, match=f"'clip' has {len(output)} frames"):
            list(checked)
