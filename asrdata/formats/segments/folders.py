"""Telling apart recordings of one name, such as `s1/001` and `s2/001`, by their folders."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from asrdata.errors import encodable
from asrdata.storage.locations import folder_of


def own_parts(folders: Sequence[str]) -> list[str]:
    """Each folder without the start and the end that all share: `s1` of `/data/s1/text`. None is left empty."""
    parts = [folder.split("/") for folder in folders]
    spare = min(map(len, parts)) - 1
    start = next((n for n in range(spare) if len({each[n] for each in parts}) > 1), spare)
    end = next((n for n in range(spare - start) if len({each[-1 - n] for each in parts}) > 1), spare - start)
    return ["/".join(each[start : len(each) - end]) for each in parts]


def fitting(owns: Container[str], folder: str) -> str | None:
    """The own part that occurs in a folder's path. Of several, it is the one that holds the others, if one does."""
    parts = folder.split("/")
    runs = ("/".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end))
    found = [run for run in runs if run in owns]
    longest = max(found, key=len, default="")
    return longest if found and all(f"/{run}/" in f"/{longest}/" for run in found) else None


def stored_folder(file: str) -> str:
    return encodable(folder_of(file))


class Mirror:
    """The folders of some files, which may follow those of the audio."""

    def __init__(self, files: Iterable[str]) -> None:
        folders = sorted(set(map(folder_of, {file.rpartition("/")[0]: file for file in files}.values())))
        self._own = dict(zip(folders, own_parts(folders), strict=True)) if len(folders) > 1 else {}
        self._all = set(self._own.values())

    def twin(self, file: str, audio: str) -> str | None:
        """If the audio's folder has another counterpart than the file's: where the file's own audio would be."""
        own = self._own.get(folder_of(file)) if self._own else None
        if own is None or f"/{own}/" in f"/{audio}" or not (other := fitting(self._all, audio.rpartition("/")[0])):
            return None
        before, _, after = f"/{audio}".rpartition(f"/{other}/")
        return f"{before}/{own}/{after}"[1:]
