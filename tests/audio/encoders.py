"""Formats that soundfile cannot write."""

import av
import numpy as np


def speechlike(seconds, rate, channels=1):
    """A gliding tone under a changing envelope: lossy codecs keep it, and a shift of one sample shows."""
    t = np.arange(round(seconds * rate)) / rate
    mono = 0.4 * np.sin(2 * np.pi * (900 * t + 90 * np.sin(3 * t))) * (0.6 + 0.4 * np.sin(7 * t))
    return np.stack([mono, -0.5 * mono][:channels], axis=1).astype(np.float32)


def with_ffmpeg(path, audio, rate, codec, **options):
    layout = "mono" if audio.shape[1] == 1 else "stereo"
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(audio.reshape(1, -1), format="flt", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path.read_bytes()


def shortened_sphere(samples, rate):
    """Mono 16-bit samples, a multiple of 256, in the simplest valid Shorten stream: no prediction."""

    def rice(value, bits):
        return "0" * (value >> bits) + "1" + (format(value % (1 << bits), f"0{bits}b") if bits else "")

    header = [5, 1, 256, 0, 0, 0]  # little-endian 16-bit, channels, block size, and no LPC, means or skipped bytes
    stream = "".join(rice(value.bit_length(), 2) + rice(value, value.bit_length()) for value in header)
    for block in samples.reshape(-1, 256).tolist():
        stream += rice(0, 2) + rice(12, 3) + "".join(rice(2 * s if s >= 0 else -2 * s - 1, 13) for s in block)
    stream += rice(4, 2)
    stream += "0" * (-len(stream) % 32)
    text = (
        f"NIST_1A\n   1024\nchannel_count -i 1\nsample_rate -i {rate}\nsample_count -i {len(samples)}\n"
        "sample_n_bytes -i 2\nsample_byte_format -s2 01\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    return text.encode().ljust(1024) + b"ajkg\x02" + int(stream, 2).to_bytes(len(stream) // 8, "big")


def varied(seconds, rate, channels=1):
    """A tone, then silence, clicks and full-scale noise, so that an encoder needs all its tools."""
    audio, rng = speechlike(seconds, rate, channels), np.random.default_rng(0)
    fifth = len(audio) // 5
    audio[fifth : 2 * fifth] = 0
    audio[2 * fifth : 3 * fifth : rate // 20] = 0.9
    audio[3 * fifth : 4 * fifth] = rng.uniform(-0.99, 0.99, (fifth, channels))
    audio[4 * fifth :] += rng.normal(0, 0.01, (len(audio) - 4 * fifth, 1)).astype(np.float32)
    return audio
