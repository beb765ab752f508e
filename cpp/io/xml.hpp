// Extracts the high-volume elements of an XML scan file as tables, with one row per element. lxml reads the rest of
// the document, but takes ten times as long to produce these columns: see docs/reference/formats/markup.md.
#pragma once

#include "io/parsing.hpp"

namespace meltpool::io {

struct XmlField {
  std::string name;              // uppercase name of an attribute or child element; "*" collects all other attributes
  char type;                     // n for a number, N for a required number, t for text
  std::vector<double> values{};  // NaN if absent, a string index for text; empty if no row has the field
};

struct XmlTable {
  std::string element;  // uppercase; if `fields` is empty, these elements are only removed
  std::vector<XmlField> fields;
  std::vector<std::int64_t> start_offsets{}, end_offsets{};  // byte range of each row's element
};

struct XmlSplit {
  std::string skeleton;  // the document with only the line feeds of the tables' elements, which preserves line numbers
  StringTable strings;   // verbatim, with entities unresolved
  StringTable skipped_elements;  // the names of rows' descendants that match no field and have a value other than 0
};

// Checks that tags are well formed and correctly nested, and rejects a DOCTYPE and thus every entity declaration. The
// parser that reads the skeleton checks the other rules of XML.
XmlSplit split_xml(std::string_view text, std::vector<XmlTable>& tables);

}  // namespace meltpool::io
