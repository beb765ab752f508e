// Formats columns of numbers and labels as text, for all text format writers. pyarrow.csv takes twice as long and
// numpy.savetxt 14 times as long, and neither supports rows with different cells.
#pragma once

#include <span>

#include "io/parsing.hpp"

namespace meltpool::io {

// Special values of `decimals`: the shortest text that parses back to the same double or float.
constexpr int kRoundTripDouble = -1, kRoundTripFloat = -2;

// A cell is printed as `prefix`, the row's value and `suffix`. It is omitted if the value is NaN.
struct CellFormat {
  std::string prefix, suffix;
  std::span<const double> values;   // one per row, or one for all rows
  int decimals;                     // maximum count; trailing zeros are omitted
  std::vector<std::string> labels;  // if not empty, each value is an index in it
};

struct RowBlock {
  std::span<const std::int64_t> sort_keys;  // one per row, ascending
  std::vector<CellFormat> cells;
};

// Prints the rows of all blocks, ordered by sort key and then by block.
std::string print_blocks(const std::vector<RowBlock>& blocks);

}  // namespace meltpool::io
