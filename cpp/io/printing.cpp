#include "io/printing.hpp"

namespace meltpool::io {
namespace {

void print_number(std::string& out, double value, int decimals) {
  char digits[400];
  if (decimals < 0) {
    const auto result = decimals == kRoundTripDouble ? std::to_chars(digits, std::end(digits), value)
                                                     : std::to_chars(digits, std::end(digits), float(value));
    out.append(digits, result.ptr);
    return;
  }
  const double scaled = std::abs(value) * kPowersOfTen[decimals] + 0.5;
  if (scaled >= 1e18) {
    out.append(digits, std::to_chars(digits, std::end(digits), value, std::chars_format::fixed).ptr);
    return;
  }
  const std::uint64_t units = std::int64_t(scaled), scale = std::int64_t(kPowersOfTen[decimals]);
  digits[0] = '-';
  char* end = std::to_chars(digits + (value < 0 && units), std::end(digits), units / scale).ptr;
  if (const std::uint64_t fraction = units % scale) {
    // Adding `scale` preserves the fraction's leading zeros, and the decimal point overwrites its leading 1.
    char* const point = end;
    end = std::to_chars(point, std::end(digits), scale + fraction).ptr;
    *point = '.';
    while (end[-1] == '0') --end;
  }
  out.append(digits, end - digits);
}

// The location of a cell's previous text in the output. Heights, powers and labels mostly repeat, and are then copied.
struct CachedCell {
  std::uint64_t bits;
  std::size_t start, size = 0;
};

void print_row(std::string& out, const RowBlock& block, std::size_t row, CachedCell* cached_cells) {
  for (const CellFormat& cell : block.cells) {
    const double value = cell.values[cell.values.size() == 1 ? 0 : row];
    CachedCell& cached = *cached_cells++;
    if (std::isnan(value)) continue;
    const std::size_t start = out.size();
    if (cached.size && cached.bits == std::bit_cast<std::uint64_t>(value)) {
      out.append(out, cached.start, cached.size);
    } else {
      out += cell.prefix;
      if (cell.labels.empty()) {
        print_number(out, value, cell.decimals);
      } else {
        out += cell.labels.at(std::size_t(value));
      }
      if (!cell.suffix.empty()) out += cell.suffix;
    }
    cached = {std::bit_cast<std::uint64_t>(value), start, out.size() - start};
  }
}

}  // namespace

std::string print_blocks(const std::vector<RowBlock>& blocks) {
  std::string out;
  std::vector<std::size_t> next_rows(blocks.size());
  std::vector<std::vector<CachedCell>> caches;
  for (const RowBlock& block : blocks) caches.emplace_back(block.cells.size());
  const auto get_next_key = [&](std::size_t b) { return blocks[b].sort_keys[next_rows[b]]; };
  for (;;) {
    std::size_t selected = blocks.size();
    for (std::size_t b = 0; b < blocks.size(); ++b) {
      if (next_rows[b] == blocks[b].sort_keys.size()) continue;
      if (selected == blocks.size() || get_next_key(b) < get_next_key(selected)) selected = b;
    }
    if (selected == blocks.size()) return out;
    print_row(out, blocks[selected], next_rows[selected]++, caches[selected].data());
  }
}

}  // namespace meltpool::io
