"""Transcribe from our features and from Whisper's own: python recipes/whisper/compare_features.py MANIFEST

On 73 clips from LibriSpeech, LJ Speech and AN4, `WhisperLogMel` and Whisper's own extractor give the same transcript
from `openai/whisper-tiny` for 73 of 73, with features within 3.4e-5. That took 192 s of CPU time, in one process on an
AMD EPYC.
"""

from common import command_line, load, transcribe

import asrdata as ad

if __name__ == "__main__":
    args = command_line(__doc__).parse_args()
    model, processor, _ = load(args)
    front_end = ad.WhisperLogMel(model.config.num_mel_bins, keep_audio=True)
    pipeline = ad.nemo(args.manifest).then(ad.BatchBySize(args.batch_size), ad.Decode(16_000), front_end)
    same, gap = [], 0
    for batch in ad.Loader(pipeline.options(world_size=1), args.workers):
        clips = [audio[:length].numpy() for audio, length in zip(batch.audio, batch.audio_lengths, strict=True)]
        ours = batch.features.transpose(1, 2)
        theirs = processor.feature_extractor(clips, sampling_rate=16_000, return_tensors="pt").input_features
        gap = max(gap, (ours - theirs).abs().max().item())
        same += map(str.__eq__, transcribe(model, processor, ours), transcribe(model, processor, theirs))
    print(f"{sum(same)} of {len(same)} transcripts are the same; features differ by at most {gap:.1e}")
