// Parser for text with one row of numbers per line. The cells are separated by runs of blanks, which pyarrow.csv cannot
// split, and loading a single layer needs the rows' offsets, which numpy.loadtxt does not report.
#pragma once

#include <array>

#include "io/parsing.hpp"

namespace meltpool::io {

// The decimal mark of a number. "1,234" and "1.234" are ambiguous, because the mark may be a thousands separator.
enum DecimalMark { kPoint, kAmbiguousPoint, kComma, kAmbiguousComma };

struct ParsedRows {
  std::vector<double> values;              // row-major
  std::vector<std::int64_t> offsets;       // byte offset per row
  std::vector<std::int64_t> line_indices;  // zero-based, per row
  std::int64_t line_count = 0;
  std::array<std::int64_t, 4> first_mark_offsets{-1, -1, -1, -1};  // per DecimalMark; -1 if absent
};

// Any run of the characters in `blanks` separates two cells. Skips empty rows, and comments that start with # or //.
ParsedRows parse_rows(std::string_view text, std::string_view blanks, std::size_t column_count);

}  // namespace meltpool::io
