"""Files that speak of a corpus's rows by their ids: results to attach, and lists of rows to leave out.

`writer` writes a folder of results. `tables` and `cells` read such folders and other tables, and `lists` reads lists of
ids. `stages` has the two stages that look samples up in them.
"""

from asrdata.formats.fields.stages import AttachFields, Exclude
from asrdata.formats.fields.writer import FieldWriter

__all__ = ["AttachFields", "Exclude", "FieldWriter"]
