import base64
import io
from collections import Counter

import numpy as np
import pytest
import soundfile
from PIL import Image

from asrdata.jobs.check.figures import Figures
from asrdata.jobs.check.page import histogram
from tests.corpus import RATE, encode, row, wav, write_manifest
from tests.jobs.check.faulty import FAULTS, run, write_faulty

MARKUP = '"><script>document.title="run"</script><img src=x.png>{{ 1 }}&amp;'
TEXTS = {
    "ar": "مرحبا بكم في المدرسة 2024!",
    "jpn": "直接、骨に刃が当たる。",
    MARKUP: f"{MARKUP}\x1b[31m\u202egnp.exe",
    "en": "a" * 150,
}


def write_page(folder):
    for number in range(len(TEXTS)):
        (folder / f"{number}.wav").write_bytes(wav(20 if number == 3 else 3, number))
    rows = [{"audio_filepath": f"{n}.wav", "text": text, "lang": lang} for n, (lang, text) in enumerate(TEXTS.items())]
    run(write_manifest(folder / "m.json", [*rows, row(MARKUP), MARKUP]), "--html", folder / "page.html", status=1)
    return folder / "page.html"


@pytest.fixture
def page(browser):
    """It may neither ask for anything but its own file nor complain."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    yield page
    assert events == [page.url]
    page.close()


def test_faults_and_examples(page, tmp_path):
    run(write_faulty(tmp_path), "--html", tmp_path / "page.html", status=1)
    page.goto((tmp_path / "page.html").as_uri())
    assert page.inner_text("h1") == "14 faults in 18 rows"
    assert str(tmp_path) not in page.content()
    for kind, member, manifest, line in FAULTS:
        listed = page.locator("#faults details", has=page.get_by_text(kind, exact=True)).inner_text()
        assert not member or f"member '{member}'" in listed
        assert not line or f"{manifest} line {line}" in listed
    labels = Counter(page.locator("figure .label").all_text_contents())
    assert labels["sound"] == 3
    assert {"duplicate", "silence", "clipping", "wrong duration", "empty text"} < set(labels)
    assert page.evaluate("[...document.images].every(image => image.naturalHeight == 129)")

    player = page.locator("figure", has_text="slow.wav").locator("audio")
    player.click(position={"x": 24, "y": 18})
    page.wait_for_function("() => [...document.querySelectorAll('audio')].some(audio => audio.currentTime > 0)")
    assert player.evaluate("audio => audio.duration") == 8


def test_corpus_text_stays_text_in_any_script(page, tmp_path):
    page.goto(write_page(tmp_path).as_uri())
    assert page.title() == "m.json: 2 faults in 6 rows"
    assert page.locator("script, img:not([src^='data:'])").count() == 0
    shown = page.locator(".transcript").evaluate_all(
        "all => all.map(each => [each.innerText, each.lang, getComputedStyle(each).direction])"
    )
    assert shown == [
        [TEXTS["ar"], "ar", "rtl"],
        [TEXTS["jpn"], "ja", "ltr"],
        [MARKUP + r"\x1b[31m\u202egnp.exe", "", "ltr"],
        [TEXTS["en"], "en", "ltr"],
    ]
    assert "the first 15 s of 20.00 s" in page.inner_text("main")
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_an_example_shows_and_plays_its_own_segment(tmp_path):
    tones = [np.sin(2 * np.pi * hertz * np.arange(RATE) / RATE) / 10 for hertz in (1000, 6000)]
    (tmp_path / "a.wav").write_bytes(encode(np.concatenate(tones)))
    run(write_manifest(tmp_path / "m.json", [row("a.wav", 1, offset=1)]), "--html", tmp_path / "a.html", status=0)
    png, flac = (
        base64.b64decode(part.split('"')[0]) for part in (tmp_path / "a.html").read_text().split("base64,")[1:]
    )
    assert np.allclose(soundfile.read(io.BytesIO(flac))[0], tones[1], atol=1e-4)
    brightness = np.asarray(Image.open(io.BytesIO(png)).convert("L")).mean(axis=1)
    assert brightness.argmax() / (len(brightness) - 1) == 1 - 6000 / 8000


def test_one_very_long_clip_does_not_flatten_the_histogram():
    bars = histogram(Figures(hundredths=Counter(range(100, 1000)) + Counter([360_000])))
    assert [bar.clips for bar in bars if bar.clips] == [50] * 18 + [1]
    assert (bars[2], bars[-1].end) == ((1, 1.5, 50), None)
