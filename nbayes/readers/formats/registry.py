"""The input formats, declared once. A new one needs a reader, a row here and its name in settings.py."""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from nbayes.config.settings import InputFormatName


class InputFormat(NamedTuple):
    title: str  # for messages
    reader: str | None  # "module:function" in this package, imported lazily; None for whole documents
    extensions: tuple[str, ...] = ()
    is_binary: bool = False  # Its reader takes the file. The others take blocks of whole lines, in UTF-8.
    is_plain: bool = False  # Its rows are a label and text, with no header to name them.

    def read(self, *arguments: Any) -> Any:
        """Call the reader, which returns an iterator of `RawBatch`."""
        return resolve_name(f"{__package__}.{self.reader}")(*arguments)


INPUT_FORMATS: dict[InputFormatName, InputFormat] = {
    "text": InputFormat("label<TAB>text lines", "text:read_text", is_plain=True),
    "lines": InputFormat("plain lines", "text:read_text", is_plain=True),
    "fasttext": InputFormat("fastText lines", "text:read_text", is_plain=True),
    "folders": InputFormat("a document in each file, and a directory for each class", None, is_plain=True),
    "mail": InputFormat("mail, with a directory or an mbox file for each class", None, is_plain=True),
    "positional": InputFormat("positional records", "text:read_positional"),
    "csv": InputFormat("separated values with a header", "delimited:read_delimited", (".csv",)),
    "jsonl": InputFormat("JSON Lines", "jsonl:read_jsonl", (".jsonl", ".ndjson", ".json")),
    "parquet": InputFormat("Parquet", "columnar:read_columnar", (".parquet",), is_binary=True),
    "orc": InputFormat("ORC", "columnar:read_columnar", (".orc",), is_binary=True),
    "xlsx": InputFormat("an Excel sheet", "xlsx:read_xlsx", (".xlsx",), is_binary=True),
}
FORMAT_BY_EXTENSION = {
    extension: name for name, format in INPUT_FORMATS.items() for extension in format.extensions
}
BINARY_FORMATS = {name for name, format in INPUT_FORMATS.items() if format.is_binary}
PLAIN_FORMATS = {name for name, format in INPUT_FORMATS.items() if format.is_plain}
DOCUMENT_FORMATS = {name for name, format in INPUT_FORMATS.items() if not format.reader}
REPORT_FORMATS = {"csv", "xlsx"}  # whose files may have totals and captions among their rows
