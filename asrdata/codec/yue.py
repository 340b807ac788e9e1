"""YuE's vocabulary: 32,000 ids of text, then special tokens, then the codecs."""

from __future__ import annotations

from typing import NamedTuple

STEM_KEYS = ("vocals_codec", "instrumental_codec")
"""The keys of a manifest's row that name a song's separate tracks."""
TEXT_IDS = 32_000
VOCAB_SIZE = 83_734

_SPECIAL_NAMES = (
    "EOD SOA EOA SOI EOI SOV EOV s_local e_local s_global e_global semantic acoustic stage_1 dac_16k dac_44k "
    "xcodec stage_2 semantic_mert semantic_hubert visual semanticodec"
)
SPECIAL_TOKENS = {f"<{name}>": number for number, name in enumerate(_SPECIAL_NAMES.split(), TEXT_IDS)}


class Codec(NamedTuple):
    codebook_sizes: tuple[int, ...]
    first_id: int
    separator: tuple[str, ...]
    frame_rate: float | None = None


CODECS = {
    "dac16k": Codec((1024,) * 4, 32_022, ("<dac_16k>",), 50),
    "dac44k": Codec((1024,) * 9, 36_118, ("<dac_44k>",)),
    "xcodec": Codec((1024,) * 12, 45_334, ("<xcodec>",), 50),
    "mert": Codec((1024,), 57_622, ("<semantic_mert>",)),
    "hubert": Codec((512,), 58_646, ("<semantic_hubert>",)),
    "semantic/s": Codec((16_384,), 59_158, ("<semanticodec>", "<semantic>")),
    "semantic/a": Codec((8192,), 75_542, ("<semanticodec>", "<acoustic>")),
    "semanticodec": Codec((16_384, 8192), 59_158, ("<semanticodec>",), 50),
}
