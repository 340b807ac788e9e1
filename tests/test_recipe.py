import itertools
from dataclasses import dataclass

import pytest
import torch

import asrdata as ad
from asrdata.storage.yaml_file import parse_yaml
from tests.corpus import ids, row, write_manifest, write_tarred


def recipe(folder, text, **variables):
    (folder / "recipe.yaml").write_text(text)
    return ad.from_yaml(folder / "recipe.yaml", variables)


def test_equals_the_same_chain_in_python(tmp_path):
    corpus = write_tarred(tmp_path / "my data (1,2)", [5, 6])
    text = """
    variables: {last: 1, seconds: 9}
    source:
      nemo_tarred: {manifest: "sharded_manifests/manifest_{0..${last}}.json", tars: [audio_0.tar, audio_1.tar]}
    stages:
      - shuffle
      - batch_by_duration: {max_seconds: "${seconds}"}
      - decode: {sample_rate: 8_000}
      - mfcc: {variant: 0.2}
      - stack_context: 2
    options: {seed: 3, max_error_rate: 1e-2}
    """
    stages = ad.Shuffle(), ad.BatchByDuration(0.5), ad.Decode(8000), ad.Mfcc("0.2"), ad.StackContext(2)
    for ours, expected in zip(recipe(corpus.folder, text, seconds=0.5), corpus.pipeline(*stages, seed=3), strict=True):
        assert torch.equal(ours.features, expected.features)


def test_a_path_from_the_caller_starts_at_the_working_directory(tmp_path, monkeypatch):
    for name in "recipes", "work":
        write_manifest(tmp_path / name / "data/m.json", [row(name)])
    monkeypatch.chdir(tmp_path / "work")
    text = "variables: {root: data, manifest: '${root}/m.json'}\nsource: {nemo: '${manifest}'}"
    assert ids(recipe(tmp_path / "recipes", text)) == ["recipes"]
    assert ids(recipe(tmp_path / "recipes", text, root="data")) == ["work"]


def test_chained_sources_and_repeat(tmp_path):
    for name in "ab":
        write_manifest(tmp_path / f"{name}.json", [row(name)])
    samples = iter(recipe(tmp_path, "source: [nemo: a.json, nemo: b.json]\nrepeat: true"))
    assert [next(samples).id for _ in range(5)] == list("ababa")


def test_own_stages(tmp_path):
    @ad.register_stage
    def suffix(samples, text="?"):
        for sample in samples:
            yield sample.replace(id=sample.id + text)

    @ad.register_stage
    @dataclass
    class RepeatId:
        times: int

        def __call__(self, samples):
            return (sample.replace(id=sample.id * self.times) for sample in samples)

    ad.register_stage(lambda sample: sample.id != "b", "not_b")
    write_manifest(tmp_path / "m.json", [row("a"), row("b")])
    text = "source: {nemo: m.json}\nstages: [filter: not_b, suffix, suffix: {text: '$${x}'}, repeat_id: 2]"
    assert ids(recipe(tmp_path, text)) == ["a?${x}" * 2]
    with pytest.raises(ad.ConfigError, match="built-in"):
        ad.register_stage(suffix, "shuffle")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source: {nemo_tared: {}}", "did you mean 'nemo_tarred'"),
        ("source: {nemo: m}\nstages: [shufle]", "did you mean 'shuffle'"),
        ("source: {nemo: m}\nstages: [BatchBySize: 2]", "did you mean 'batch_by_size'"),
        (
            "source: {nemo: m}\nstages: [decode: {samplerate: 1}]",
            "decode: unknown argument .* did you mean 'sample_rate'",
        ),
        ("source: {nemo: m}\nstages: [batch_by_size]", "needs the argument 'n'"),
        ("source: {nemo: m}\nstages: [batch_by_size: many]", "n must be a whole number"),
        ("source: {nemo: m}\nstages: [skip_marked: 1]", "takes no argument"),
        ("source: {nemo: m}\nstages: [filter: 'lambda s: 1']", "unknown registered function"),
        ("source: {nemo: m}\nstages:\n- decode:\n  sample_rate: 8000", "indented below"),
        ("source: {nemo: m}\nstages: shuffle", "stages is a list"),
        ("source: {nemo: m}\nstage: []", "did you mean 'stages'"),
        ("source: {nemo: m}\noptions: {sed: 1}", "did you mean 'seed'"),
        ("source: {nemo: m}\nsource: {nemo: n}", "given twice"),
        ("source: {nemo: m_{0..1}}", "needs quotes"),
        ("variables: {root: a}\nsource: {nemo: '${rot}'}", "did you mean 'root'"),
        ("variables: {root: }\nsource: {nemo: '${root}'}", "root=..."),
        ("source: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("source: &loop [*loop]", "limit"),
        ("variables: {a: '${b}', b: '${a}'}\nsource: {nemo: '${a}'}", "defined by itself"),
        ("", "needs a source"),
        ("- shuffle", "must be a mapping"),
    ],
)
def test_mistakes_fail_at_once(tmp_path, text, message):
    with pytest.raises(ad.ConfigError, match=rf"(?s)recipe\.yaml: .*{message}"):
        recipe(tmp_path, text)


@pytest.mark.parametrize(
    ("first", "step", "count", "limit"),
    [
        ("x" * 10_000, "'@@@@'", 30, "50,000,000 characters"),
        ("'${given}'", "['@', '@']", 12, "50,000,000 characters"),
        ("x", "['a@']", 40, "50,000,000 characters"),  # each level doubles the backslashes
        ("''", "'@@'", 40, "100,000 values"),
        ("1", "['@', '@']", 40, "100,000 values"),
        ("1", "{a: '@', b: '@'}", 40, "100,000 values"),
        ("x", "'@'", 2000, "100 levels"),
        ("x", "[[[[['@']]]]]", 30, "100 levels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_variables_that_multiply_meet_a_limit(tmp_path, first, step, count, limit):
    chain = "".join(f"  v{n + 1}: {step.replace('@', f'${{v{n}}}')}\n" for n in range(count))
    text = f"variables:\n  given:\n  v0: {first}\n{chain}source: {{nemo: '${{v{count}}}'}}"
    with pytest.raises(ad.ConfigError, match=f"the variable 'v{count}' expands beyond the limit of {limit}"):
        recipe(tmp_path, text, given="y" * 100_000)


def test_a_misspelt_override(tmp_path):
    with pytest.raises(ad.ConfigError, match="did you mean 'root'"):
        recipe(tmp_path, "variables: {root: a}\nsource: {nemo: m}", rooot="b")


def test_a_mix_with_members_of_every_kind(tmp_path):
    for name in "abc":
        write_manifest(tmp_path / f"{name}.json", [row(name), row("long", 99)][: 1 + (name == "b")])
    (tmp_path / "nemo.yaml").write_text("- manifest_filepath: c.json")
    text = """
    source:
      mix:
        pipelines:
          - nemo: a.json
          - {source: {nemo: b.json}, stages: [filter_duration: {max_seconds: 9}]}
          - from_nemo_config: nemo.yaml
        weights: [2, 1, 1]
        tags: [{task: asr}, null, null]
    stages: [batch_by_size: 4]
    options: {window_rows: 4}
    """
    batch = next(iter(recipe(tmp_path, text)))
    assert (sorted(batch.ids), batch.fields.count({"task": "asr"})) == (list("aabc"), 2)


def test_ids_names_and_languages_stay_as_they_are_typed(tmp_path):
    write_manifest(tmp_path / "t.jsonl", [row("a.wav", id=name) for name in ("19_198_000000_000000", "0013", "11")])
    text = """
    source: {mix: {pipelines: {no: {table: t.jsonl}}, weights: {no: 1}, tags: {no: {target_lang: no, clean: no}}}}
    stages: [exclude: [19_198_000000_000000, 0013]]
    options: {window_rows: 2}
    """
    samples = itertools.islice(recipe(tmp_path, text), 4)
    found = {(each.id, each.origin.corpus, each.fields["target_lang"], each.fields["clean"]) for each in samples}
    assert found == {("11", "no", "no", False)}


def test_a_users_arguments_of_those_names_keep_their_types():
    assert parse_yaml("{ids: [237, 007], exclude: no, language: false, true: 1}") == {
        "ids": [237, 7],
        "exclude": False,
        "language": False,
        True: 1,
    }
