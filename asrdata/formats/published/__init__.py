"""Published corpora and toolkits' lists. Each is one of the general readers, with what is particular to it."""

from __future__ import annotations

from asrdata.formats import common_voice
from asrdata.formats.published import fairseq, fleurs, folders, stm, tables
from asrdata.formats.shared.peek import Recogniser

LAYOUTS: dict[str, Recogniser] = {
    "Common Voice Spontaneous Speech: audios/ beside .tsv with prompt": common_voice.recognise_spontaneous,
    "MLS: transcripts.txt beside audio/": tables.recognise_mls,
    "GigaSpeech or WenetSpeech: .json with audios and segments": tables.recognise_gigaspeech,
    "VoxPopuli: asr_<language>.tsv.gz with session_id": tables.recognise_voxpopuli,
    "People's Speech: .json with training_data": tables.recognise_peoples_speech,
    "FLEURS: <split>.tsv beside audio/<split>, or its tar": fleurs.recognise,
    "fairseq: .tsv of a root and then paths with their lengths": fairseq.recognise,
    "TED-LIUM, or other STM files: *.stm, also in stm/": stm.recognise,
    "LibriTTS, VCTK or TIMIT: audio with text files": folders.recognise,
}
