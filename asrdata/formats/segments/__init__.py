"""Timed text from files beside a corpus.

`files` lists them, and `nist`, `subtitles`, `textgrid` and `whisper` parse them. `gathering` sorts what they hold by
recording, `catalog` stores it, and `stage` gives it to the samples. `folders` tells apart recordings of one name.
"""

from asrdata.formats.segments.stage import AttachSegments

__all__ = ["AttachSegments"]
