"""Making signals, and measuring them."""

import numpy as np

import asrdata as ad
from tests.corpus import RATE, encode


def tone(hz, seconds, rate=RATE):
    return (0.3 * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def clip(name, audio, rate=RATE, **more):
    return ad.Sample(name, source=encode(audio, subtype="FLOAT", rate=rate), **{"duration": len(audio) / rate} | more)


def run(samples, *stages, **options):
    return list(ad.Pipeline(samples).then(*stages).options(**options))


def pitch(audio, rate=RATE):
    return np.abs(np.fft.rfft(np.asarray(audio), 16 * rate)).argmax() / 16


def decibels(signal, reference):
    return 20 * np.log10(np.linalg.norm(signal) / np.linalg.norm(reference))
