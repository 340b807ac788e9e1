"""What a notebook shows, in a real browser."""

import base64
import io
import pickle
import re
from collections import Counter

import numpy as np
import pytest
import torch
from markupsafe import Markup
from PIL import Image

import asrdata as ad
from asrdata.model.compact import CompactSample, compact
from asrdata.model.sample import LazySample
from tests.corpus import RATE, wav, write_tarred

MARKUP = '"></style><script>document.title="run"</script><img src=x.png>{{ 1 }}&amp;$x$'
NOTEBOOK = """<!DOCTYPE html><meta charset="utf-8"><body style="{theme}">
<div id="own"><p class="faint label">a</p><dl><dt>b</dt><dd>c</dd></dl><figure class="card"></figure><audio></audio>
<table class="listing"><tr><th>d</th><td>e</td></tr></table></div>{cell}"""
STYLES = "[...document.querySelectorAll('html, body, #own *')].map(getComputedStyle).map(s => [...s].map(n => s[n]))"


@pytest.fixture
def display(browser):
    """Put something in a notebook's cell. It may neither ask for a file nor complain."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    page.on("console", lambda message: events.append(message.text))

    def display(*values, theme=""):
        page.set_content(NOTEBOOK.format(theme=theme, cell="".join(each._repr_html_() for each in values)))
        assert "cannot be shown" not in page.content()
        return page

    yield display
    assert not events
    page.close()


def clip(seconds=1.0, name="clip", **more):
    audio = 0.1 * torch.randn(round(seconds * RATE))
    return ad.Sample(name, **{"audio": audio, "sample_rate": RATE, "duration": seconds} | more)


def rows(page):
    return [line.split("\t") for line in page.locator(".asrdata tbody tr").all_inner_texts()]


def pictures(sample):
    found = re.findall(r"image/png;base64,([^\"]+)", sample._repr_html_())
    return [np.array(Image.open(io.BytesIO(base64.b64decode(each)))) for each in found]


def test_a_sample_plays_and_shows_its_tensors_and_segments(display):
    page = display(clip(2, text="hello", features=torch.randn(200, 80), segments=[ad.Segment(0.5, 1, "hel", "Ann")]))
    assert page.inner_text(".transcript") == "hello"
    assert re.search(r"0.50-1.00 s\s+Ann: hel", page.inner_text(".asrdata"))
    drawn = page.evaluate("[...document.images].filter(each => each.naturalWidth).map(each => each.alt)")
    assert [each.split(",")[0] for each in drawn] == ["Waveform", "Features", "Segments"]
    page.locator(".asrdata audio").click(position={"x": 24, "y": 18})
    page.wait_for_function("() => document.querySelector('.asrdata audio').currentTime > 0")
    assert page.eval_on_selector(".asrdata audio", "audio => audio.duration") == 2


def test_the_pictures_of_a_long_clip_share_their_axis_of_time():
    sample = clip(60, features=torch.zeros(6000, 4), segments=[ad.Segment(15, 60)])
    sample.audio[: 15 * RATE], sample.features[1500:] = 0, 1
    for picture in pictures(sample):
        is_lit = (picture > 0).sum(0) > 1
        assert is_lit.argmax() / len(is_lit) == pytest.approx(0.5, abs=0.01)


def test_a_batch_shows_turns_and_clips(display):
    turns = [ad.Turn("user", ["Transcribe:", clip(0.5)]), ad.Turn("assistant", ["yes"])]
    page = display(ad.collate([ad.Sample("a", turns=turns), ad.Sample("b", turns=turns[1:])]))
    labels = page.locator(".asrdata .label").all_inner_texts()
    assert labels == ["[0]: a", "user", "user: a", "assistant", "[1]: b", "assistant"]
    assert page.locator(".asrdata audio").count() == 1


def test_a_pipeline_shows_where_its_stages_run_without_reading(display, tmp_path):
    tars = write_tarred(tmp_path, [1, 1]).pipeline()
    inner = ad.mix([tars, ad.Pipeline([clip()])], [1, 3])
    mixed = ad.mix({"a": inner, "b": tars}, {0: {"a": 1, "b": 0}, 1000: {"a": 1, "b": 1}})
    mixed = mixed.then(ad.BatchBySize(4), ad.Decode(8000), ad.Map(len)).options(storage_options={"key": "secret"})
    for file in tmp_path.rglob("*.*"):
        file.unlink()
    shown = rows(page := display(mixed))
    assert [row for row in shown if "%" in row[2]] == [
        ["a", "", "100% at 0 samples, 50% at 1,000 samples"],
        ["member 1", "", "25%"],
        ["member 2", "", "75%"],
        ["b", "", "0% at 0 samples, 50% at 1,000 samples"],
    ]
    assert ["OpenTar", "shards", ""] in shown
    assert shown[-4:] == [
        ["BatchBySize", "plan", "n=4"],
        ["Decode", "load", "sample_rate=8000"],
        ["Map(len)", "load", "fn=len"],
        ["options", "", "storage_options=..."],
    ]
    assert page.inner_text(".asrdata b") == "Endless pipeline of batches"


def test_a_report_is_a_table(display):
    by_corpus = {"en": {"samples": 1200, "hours": 1.234, "passes": 2}}
    assert rows(display(ad.Report(1200, Counter(Filter=3), added=-2, by_corpus=by_corpus))) == [
        ["delivered", "", "1,200"],
        ["filtered", "Filter", "3"],
        ["joined to others", "", "2"],
        ["en", "1,200", "1.23", "2"],
    ]


def everything(text):
    sample = clip(0.1, text, text=text, language=text, fields={text: text}, segments=[ad.Segment(0, 1, text, text)])
    talk = ad.Sample(text, turns=[ad.Turn(text, [text])])
    pipeline = ad.mix({text.replace("/", ""): ad.Pipeline([sample])}, tags={text.replace("/", ""): {text: text}})
    batch = ad.collate([sample.replace(extras={text: torch.ones(1)})])
    return sample, talk, batch, pipeline, ad.Report(0, Counter([text]))


@pytest.mark.parametrize("kind", [str, Markup])
def test_text_stays_text(display, kind):
    page = display(*everything(kind(f"{MARKUP}\x1b\u202e")))
    assert page.locator(".transcript").first.inner_text() == f"{MARKUP}\\x1b\\u202e"
    assert page.locator("script, img[src='x.png'], .asrdata:not(.mathjax_ignore)").count() == 0


def test_the_notebook_keeps_its_style(display):
    def styles(*values):
        return display(*values, theme="height: 9000px; display: flow-root").evaluate(STYLES)

    assert styles(*everything("a")) == styles()


@pytest.mark.parametrize(("ink", "paper"), [("#212121", "#fff"), ("#d4d4d4", "#1e1e1e")], ids=["light", "dark"])
def test_every_kind_of_text_is_legible(display, ink, paper):
    page = display(*everything("MMM"), theme=f"color: {ink}; background: {paper}; zoom: 3")
    for selector in ".label", "dt":
        shot = Image.open(io.BytesIO(page.locator(f".asrdata {selector}").first.screenshot()))
        darkest, lightest = ((level / 255) ** 2.2 + 0.05 for level in shot.convert("L").getextrema())
        assert lightest / darkest > 4.5


def test_views_are_bounded():
    words = [ad.Segment(n, n + 1, "word " * 500, n) for n in range(3000)]
    long = clip(100, text="a" * 10**6, segments=words, fields=dict.fromkeys(range(1000), words))
    many = ad.mix([ad.Pipeline([long])] * 300).then(ad.Decode())
    for value, most, notice in [
        (long, 1.5e6, "the first 30 s of"),
        (ad.collate([long] * 8), 4e6, "batch[i] shows any other"),
        (ad.Sample("talk", turns=[ad.Turn("user", [clip(30)] * 100)]), 4e6, "have no player"),
        (many, 1e5, "Decode"),
        (ad.Report(0, Counter(map(str, range(10_000)))), 1e5, "more rows"),
    ]:
        assert len(html := value._repr_html_()) < most
        assert notice in html


@pytest.mark.parametrize(
    "changes",
    [
        {"audio": torch.zeros(0)},
        {"audio": torch.zeros(1), "sample_rate": 96_000},
        {"audio": torch.full((3, 99), torch.nan, dtype=torch.bfloat16, requires_grad=True)},
        {"sample_rate": None, "duration": None},
        {"features": torch.full((5, 3, 2), -torch.inf)},
        {"features": torch.zeros(0, 80), "segments": [ad.Segment(0, 0)]},
        {"id": 7, "text": 8, "extras": {"list": [1, 2]}},
    ],
    ids=lambda changes: ", ".join(changes),
)
def test_odd_samples_are_shown(changes):
    assert "<article" in clip().replace(**changes)._repr_html_()


def test_what_cannot_be_shown_gives_a_note():
    assert "cannot be shown" in clip(segments=["not a segment"])._repr_html_()


def test_showing_reads_and_changes_nothing():
    undecoded = ad.Sample("a", source=wav(0.1))
    assert "the stage Decode reads it" in undecoded._repr_html_()
    LazySample.of(undecoded, lambda: pytest.fail("it was loaded"))._repr_html_()
    encoded = compact(ad.Sample("a", fields={"words": list(range(1000))}))
    assert "[0, 1, 2" in encoded._repr_html_()
    assert type(encoded) is CompactSample
    loud = clip(audio=torch.tensor([torch.inf, 5, torch.nan] * 99), features=torch.randn(9, 2))
    before = pickle.loads(pickle.dumps(loud))
    loud._repr_html_()
    torch.testing.assert_close((loud.audio, loud.features), (before.audio, before.features), equal_nan=True)
