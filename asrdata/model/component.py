"""What stages and sources declare about themselves. Other code asks for these, and never for a class."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from asrdata.model.sample import Sample
from asrdata.validation import Checked

FILES = {"files": True}
"""The metadata of a field that a state knows by `files` or `identity` and not by its value, so that files may move."""


class Scope(enum.Enum):
    """Where in a chain a stage can stand."""

    READ = "turns one shard into samples"
    SHUFFLE = "reorders a window"
    BATCH = "groups a window into batches"
    LOAD = "needs the audio, so it and all that follows run on one worker's own batches"
    ANY = "runs wherever it is put"


class Trait(enum.Flag):
    NONE = 0
    ONE_TO_ONE = enum.auto()
    """It gives one sample for each, whatever the neighbours are."""
    WANTS_AUDIO = enum.auto()
    """It can be planned, but its function has `needs_audio`."""
    MAY_USE_AUDIO = enum.auto()
    """What it gives may depend on the load stages before it."""
    UNCOUNTED = enum.auto()
    """It keeps no account of its own, so the engine compares its input with its output."""
    GIVES_ROWS = enum.auto()
    """Its samples are rows of a corpus, and no longer shards or bare members of tars."""
    WITHOUT_TARS = enum.auto()
    """It reads a corpus whose shards are no tars."""
    IN_MEMORY = enum.auto()
    SHUFFLES_CORPUS = enum.auto()
    AUGMENTS = enum.auto()
    """It varies samples for training only."""
    CHANGES_SOUND = enum.auto()
    FILTERS = enum.auto()
    """It only leaves samples out, so it may change in a running job even before a stage that splits rows."""
    DIVIDES = enum.auto()
    """It keeps one part of a `Pipeline.split`."""
    TIMES = enum.auto()
    """It gives segments or frames, on whose edges later cuts fall."""
    SPLITS = enum.auto()
    """It makes several samples of one row."""
    SHORTENS = enum.auto()
    CHANGES_LENGTH = enum.auto()
    COMBINES = enum.auto()
    """It makes one sample of several clips."""
    GROUPS = enum.auto()
    """It draws on other rows of a sample's corpus: see `Stage.grouped`."""
    BUDGETS_SECONDS = enum.auto()
    """It makes batches by their durations."""
    PACKS = enum.auto()
    """It puts several samples in one row of a batch."""
    LABELS = enum.auto()
    """It fills `labels`."""
    RUNS_MODEL = enum.auto()
    STACKS_CONTEXT = enum.auto()
    IGNORES_CONTEXT = enum.auto()
    """It gives the same result with and without the frames that `PadContext` adds."""
    IMPLIED = enum.auto()
    """A correction has added it to the plan of released pipelines, so saved states and stored results leave it out."""


class Component(Checked):
    """A stage or a source, as far as saved states and stored results know it."""

    scope = Scope.ANY

    @property
    def revision(self) -> int:
        """The latest revision of the saved state in which a correction may have changed what it gives."""
        return 0

    @property
    def traits(self) -> Trait:
        return Trait.NONE

    @property
    def label(self) -> str:
        """The label in reports and messages, and part of the key of a stage's randomness."""
        return stored_name(type(self))

    @property
    def files(self) -> tuple[str, ...]:
        """The files that it reads, besides shards. A saved state knows them by name and size, so that they may move."""
        return ()

    @property
    def identity(self) -> str:
        """What sets it apart besides its arguments and `files`, such as a hash of a vocabulary."""
        return ""

    @property
    def described_as(self) -> object:
        """The object whose name and arguments a saved state holds."""
        return self

    @property
    def callables(self) -> tuple[object, ...]:
        """The user's code that it runs. A stored result is stale when that changes."""
        return (getattr(self, "fn", None),)

    @property
    def draws_from(self) -> Sequence[Sample]:
        """The samples of another corpus that it reads. A stored result is stale when they change."""
        return ()


def stored_name(cls: type) -> str:
    """The name of a class in states and indexes: its own `stored_name`, which survives a rename, or else `__name__`."""
    return str(vars(cls).get("stored_name", cls.__name__))


class StoredRepr:
    """Prints as a dataclass does, but under its stored name. It is for the key of an index."""

    def __init__(self, value: object) -> None:
        self._text = stored_name(type(value)) + repr(value).removeprefix(type(value).__qualname__)

    def __repr__(self) -> str:
        return self._text
