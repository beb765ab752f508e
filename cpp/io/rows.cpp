#include "io/rows.hpp"

namespace meltpool::io {
namespace {

class RowParser {
 public:
  RowParser(std::string_view text, std::string_view blanks, std::size_t column_count)
      : text_(text), column_count_(column_count) {
    for (const unsigned char c : blanks) is_blank_[c] = true;
  }

  ParsedRows parse_all() {
    while (offset_ < text_.size()) {
      if (const std::size_t start = offset_; read_row()) {
        rows_.offsets.push_back(start);
        rows_.line_indices.push_back(rows_.line_count);
      }
      while (!is_at_line_end()) ++offset_;
      offset_ += text_.substr(offset_).starts_with("\r\n") ? 2 : 1;
      ++rows_.line_count;
    }
    return std::move(rows_);
  }

 private:
  bool is_at_line_end() const { return offset_ >= text_.size() || is_line_end(text_[offset_]); }
  bool is_at_blank() const { return is_blank_[static_cast<unsigned char>(text_[offset_])]; }

  // A spreadsheet error value (#N/A, #DIV/0!, #NAME?) is a cell, not a comment that hides the rest of the row.
  bool is_at_comment() const {
    if (text_[offset_] != '#') return text_[offset_] == '/' && text_.substr(offset_).starts_with("//");
    const std::string_view head = text_.substr(offset_, 16), word = head.substr(0, head.find_first_of(" \t,;\r\n\""));
    if (word.starts_with("#N/A") || word.starts_with("#NV")) return false;
    return word.size() <= 3 || !(word.ends_with('!') || word.ends_with('?'));
  }

  void skip_blanks() {
    while (!is_at_line_end() && is_at_blank()) ++offset_;
  }

  // Returns false if the line has no cells.
  bool read_row() {
    std::size_t column = 0;
    for (skip_blanks(); !is_at_line_end() && !is_at_comment(); skip_blanks(), ++column) {
      const std::size_t start = offset_;
      double value;
      if (column < column_count_ && read_plain_number(value)) {
        rows_.values.push_back(value);
        continue;
      }
      while (!is_at_line_end() && !is_at_blank()) ++offset_;
      const std::string_view cell = text_.substr(start, offset_ - start);
      if (column == column_count_)
        throw ParseError(start, "the row has over ", column_count_, " values: ", quote_excerpt(cell), " is extra");
      if (!parse_localized_number(cell, value, start))
        throw ParseError(start, quote_excerpt(cell), " in column ", column + 1, " is not a finite number");
      rows_.values.push_back(value);
    }
    if (column && column < column_count_)
      throw ParseError(offset_, "the row has ", column, " of its ", column_count_, " values");
    return column;
  }

  // Fast path for a number with a decimal point. Returns false without advancing for any other cell.
  bool read_plain_number(double& value) {
    const char *first = text_.data() + offset_, *last = text_.data() + text_.size();
    const char* end = read_number(first, last, value);
    if (!end || (end != last && !is_line_end(*end) && !is_blank_[std::uint8_t(*end)])) return false;
    if (rows_.first_mark_offsets[kPoint] < 0) record_decimal_mark({first, end}, '.', kPoint, offset_);
    offset_ += end - first;
    return true;
  }

  bool parse_localized_number(std::string_view cell, double& value, std::size_t start) {
    std::string normalized(cell);
    // Some locales group thousands with a no-break space.
    for (const std::string_view space : {"\xc2\xa0", "\xe2\x80\xaf"}) {
      for (std::size_t index; normalized.size() < 40 && (index = normalized.find(space)) != normalized.npos;)
        normalized.erase(index, space.size());
    }
    std::ranges::replace(normalized, ',', '.');
    if (!parse_number(normalized, value)) return false;
    record_decimal_mark(cell, '.', kPoint, start);
    record_decimal_mark(cell, ',', kComma, start);
    return true;
  }

  void record_decimal_mark(std::string_view cell, char mark, DecimalMark mark_type, std::size_t start) {
    if (!is_digit(cell[0]) && cell[0] != mark) cell.remove_prefix(1);
    const std::size_t index = cell.find(mark);
    if (index == cell.npos) return;
    const bool is_ambiguous = index >= 1 && index <= 3 && cell[0] != '0' && cell.size() == index + 4 &&
                              std::ranges::all_of(cell.substr(index + 1), is_digit);
    if (auto& first = rows_.first_mark_offsets[mark_type + is_ambiguous]; first < 0) first = start;
  }

  std::string_view text_;
  std::size_t column_count_, offset_ = 0;
  std::array<bool, 256> is_blank_{};
  ParsedRows rows_;
};

}  // namespace

ParsedRows parse_rows(std::string_view text, std::string_view blanks, std::size_t column_count) {
  return RowParser(text, blanks, column_count).parse_all();
}

}  // namespace meltpool::io
