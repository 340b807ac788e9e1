"""The work that no loader can avoid, with the fastest libraries that we know: reading, decoding and the FFT."""

import io
import os
import tarfile
import time

import av
import miniaudio
import numpy as np
import soundfile
import soxr
import torch

from benchmarks.corpus import RATE

_FRAMES_PER_SECOND = {"waveform": 0, "fbank": 100, "mfcc": 50}
_BLOCK = torch.ones(128, 512)


def limit_seconds(corpus, output):
    return sum(parts(corpus, output).values())


def parts(corpus, output):
    """CPU seconds. Nothing is planned, checked, windowed, filtered or padded."""
    seconds = dict.fromkeys(("reading", "decoding", "FFT"), 0.0)
    for path in corpus.tars:
        with tarfile.open(path) as tar:
            for member in tar.getmembers():
                start = time.process_time()
                content = os.pread(tar.fileobj.fileno(), member.size, member.offset_data)
                read = time.process_time()
                _decode(content, member.name.rpartition(".")[2])
                seconds["reading"] += read - start
                seconds["decoding"] += time.process_time() - read
    start = time.process_time()
    for _ in range(round(corpus.seconds * _FRAMES_PER_SECOND[output] / len(_BLOCK))):
        torch.fft.rfft(_BLOCK)
    return seconds | {"FFT": time.process_time() - start}


def _decode(content, codec):
    if codec == "wav":
        return np.frombuffer(content, "<i2", offset=44).astype(np.float32)
    if codec == "flac":
        decoder = miniaudio.lib.ma_dr_flac_open_memory(content, len(content), miniaudio.ffi.NULL)
        audio = np.empty(int.from_bytes(content[22:26], "big"), np.float32)
        miniaudio.lib.ma_dr_flac_read_pcm_frames_f32(decoder, len(audio), miniaudio.ffi.from_buffer("float[]", audio))
        miniaudio.lib.ma_dr_flac_close(decoder)
        return audio
    if codec == "opus":
        with av.open(io.BytesIO(content), format="ogg") as file:
            decoder = av.CodecContext.create("libopus", "r")
            decoder.extradata = file.streams.audio[0].codec_context.extradata
            frames = sum(frame.samples for packet in file.demux() for frame in decoder.decode(packet))
        return soxr.resample(np.zeros(frames, np.float32), 48_000, RATE)
    return soxr.resample(*soundfile.read(io.BytesIO(content), dtype="float32"), RATE)
