"""XML documents as an lxml tree, and columnar tables of the high-volume elements."""

import html
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from lxml import etree

from meltpool_fast import _core
from meltpool_fast._utils.array_types import Float64Array, IndexArray, Int64Array
from meltpool_fast.exceptions import TooLargeError
from meltpool_fast.io.byte_source import ByteSource, MemorySource, transcode_utf16
from meltpool_fast.io.scan.columns import broadcast_scalar, has_all

MAX_BYTES = 2**31 - 1
XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
# XML forbids blank lines above its declaration, but they cannot change the meaning.
_PROLOG = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?P<declaration><\?xml\s[^>]*>|)")

type Element = etree._Element


@dataclass(frozen=True)
class ElementTable:
    """All elements of one name, in document order, with their byte ranges."""

    start: Int64Array
    stop: Int64Array
    columns: Mapping[str, Float64Array]

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, name: str) -> Float64Array:
        """Return a field, with NaN where an element has none. Text is an index into the document's strings."""
        return self.columns[name] if self.has_field(name) else broadcast_scalar(np.nan, len(self))

    def has_field(self, name: str) -> bool:
        return len(self.columns[name]) > 0

    def get_codes(self, name: str) -> IndexArray:
        """Return a text field's string indices, with -1, the empty string, where an element has none."""
        return np.fmax(self[name], -1).astype(np.intp)


class XmlDocument:
    """`schema` gives the fields of each table, with the type codes of cpp/io/xml.hpp. Its names are case-insensitive.

    Attributes:
        text: The document's bytes, to which the tables' byte ranges refer.
        root: The root element, without the tables' elements.
        prolog_size: The number of bytes up to the end of the XML declaration.
        strings: The verbatim values of text fields.
        skipped_elements: The names of elements inside the tables' rows that have a value but no field.
    """

    def __init__(self, source: ByteSource, schema: dict[str, dict[str, str]] | None = None) -> None:
        if source.size > MAX_BYTES:
            raise TooLargeError(f"{source.label}: exceeds the limit of 2 GB for one XML document")
        self.source, self.text = source, source.read()
        if self.text.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            text = transcode_utf16(source).read()
            self.text = re.sub(rb"(?i)\A(\s*<\?xml[^>]*)UTF-16(?:[LB]E)?", rb"\1UTF-8", text)
            self.source = MemorySource.from_source(source, self.text)
        with self.source.locate_errors():
            split = _core.io.split_xml(self.text, schema or {})
        self.strings = [*split.strings, b""]
        self.skipped_elements = [name.decode("ascii", "replace") for name in split.skipped_elements]
        self.tables = {name: ElementTable(**table) for name, table in split.tables.items()}
        prolog = _PROLOG.match(self.text)
        assert prolog
        self._declaration, self._start, self.prolog_size = prolog["declaration"], prolog.start(1), prolog.end()
        self.root = self.parse_tree(split.skeleton)

    def parse_tree(self, text: bytes) -> Element:
        """Parse `text`, which is this document without some of its elements."""
        try:
            return _parse_xml(text[self._start :])
        except etree.XMLSyntaxError as error:
            cause = " ".join(re.sub(r", line \d+, column \d+$", "", error.msg).split())[:200]
            location = f"line {error.position[0] + text.count(b'\n', 0, self._start)}"
            raise self.source.make_error(f"the XML is malformed: {cause}", location) from None

    def get_string(self, code: int) -> str:
        """Return the value of a text field, in the document's encoding and with its references resolved."""
        text = self.strings[code]
        if re.fullmatch(rb"[\w .-]*", text):
            return text.decode()
        try:
            return (_parse_xml(b"%b<a>%b</a>" % (self._declaration, text)).text or "").strip()
        except etree.XMLSyntaxError:
            cause = f"the XML is malformed: {text[:30]!r} has an unescaped & or a character outside its encoding"
            raise self.source.make_line_error(cause, self.text.find(text)) from None

    def map_strings(self, codes: IndexArray, convert: Callable[[str], Any]) -> np.ndarray:
        """Return `convert(string)` for each code, calling it once per distinct string."""
        is_used = np.zeros(len(self.strings), bool)
        is_used[codes] = True
        values = np.array([convert(self.get_string(code)) for code in is_used.nonzero()[0].tolist()])
        return np.asarray(values[is_used.cumsum()[codes] - 1])

    def require_rows(self, table: ElementTable, is_valid: Any, cause: str) -> None:
        """Raise an error that names the line of the first invalid element."""
        if not has_all(is_valid):
            raise self.source.make_line_error(cause, int(table.start[np.argmin(is_valid)]))

    def find_parents(self, name: str, parent_name: str, parents: ElementTable | None = None) -> IndexArray:
        """Return the row of `parents`, by default the table `parent_name`, that contains each element `name`."""
        children, parents = self.tables[name], self.tables[parent_name] if parents is None else parents
        parent = parents.start.searchsorted(children.start) - 1
        if len(parent):
            is_inside = (parent >= 0) & (children.start < parents.stop[parent]) if len(parents) else False
            self.require_rows(children, is_inside, f"<{name}> is outside any <{parent_name}>")
        return parent

    def parse_number(self, text: str | None, name: str, default: float | None = None, minimum: float = -inf) -> float:
        """Parse an attribute or the text of an element in the tree."""
        if not (text := text or "").strip() and default is not None:
            return default
        try:
            value = float(text)
        except ValueError:
            value = np.nan
        if not max(minimum, -1e15) <= value <= 1e15:
            bound = f" of at least {minimum:g}" if minimum > -inf else ""
            raise self.source.make_error(f"{name} is {text[:30]!r}, but must be a number{bound}")
        return value


def _parse_xml(text: bytes) -> Element:
    # The splitter has already limited the depth and the number of nodes, so libxml2's own size limits are off.
    parser = etree.XMLParser(
        load_dtd=False, resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True, huge_tree=True
    )
    return etree.fromstring(text, parser)


def get_local_name(name: object) -> str:
    """Return the tag of an element, or the name of an attribute, without its namespace."""
    return str(name).rpartition("}")[2]


def get_namespace(element: Element) -> str:
    """Return the namespace of `element` in braces, as lxml puts it before a name, or "" if it has none."""
    return str(element.tag).removesuffix(get_local_name(element.tag))


def replace_control_characters(text: str) -> str:
    """Replace the characters that XML forbids, and line breaks, by spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def escape_xml(text: str) -> str:
    """Escape text for an element or an attribute."""
    return html.escape(replace_control_characters(text))
