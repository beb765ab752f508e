// Splits G-code into blocks, one per line, and each block into words.
#pragma once

#include <array>
#include <initializer_list>
#include <utility>

#include "io/parsing.hpp"

namespace meltpool::io {

inline bool is_one_of(int code, std::initializer_list<int> codes) { return std::ranges::count(codes, code); }

struct GcodeBlock {
  std::size_t offset;
  std::vector<int> g_codes, m_codes;  // times ten: G91.1 is 911
  std::array<double, 26> values;      // by letter; NaN if absent
  std::vector<std::string_view> skipped_words;

  double get(char letter) const { return values[letter - 'A']; }
  bool has(char letter) const { return !std::isnan(get(letter)); }
  bool has_any(std::string_view letters) const {
    return std::ranges::any_of(letters, [&](char letter) { return has(letter); });
  }
  bool has_g(std::initializer_list<int> codes) const {
    return std::ranges::find_first_of(g_codes, codes) != g_codes.end();
  }
  bool has_m(std::initializer_list<int> codes) const {
    return std::ranges::find_first_of(m_codes, codes) != m_codes.end();
  }
  [[noreturn]] void throw_error(auto... parts) const { throw ParseError(offset, parts...); }
};

class GcodeBlockReader {
 public:
  GcodeBlockReader(std::string_view text, std::size_t start, bool reads_fan_codes)
      : text_(text), offset_(start), reads_fan_codes_(reads_fan_codes) {
    if (text.substr(start).starts_with("\xef\xbb\xbf")) offset_ += 3;
  }

  std::size_t offset() const { return offset_; }

  // Reads the next line. Unknown commands are listed as skipped, or rejected if they could move the beam.
  bool read_block(GcodeBlock& block) {
    if (offset_ >= text_.size()) return false;
    const auto line_start = text_.begin() + offset_;
    rest_ = {line_start, std::find_if(line_start, text_.end(), is_line_end)};
    block.offset = std::exchange(offset_, std::min(offset_ + rest_.size() + 1, text_.size()));
    block.g_codes.clear(), block.m_codes.clear(), block.skipped_words.clear(), block.values.fill(kMissing);
    std::string_view unknown_g;
    while (advance_to_word()) {
      if (const int code = read_laser_keyword()) {
        block.m_codes.push_back(code);
        continue;
      }
      if (rest_[0] == '$' || (rest_.size() > 1 && is_letter(rest_[0]) && is_letter(rest_[1]) && !is_homing(block))) {
        skip_keyword_command(block);
        break;
      }
      const std::string_view word_start = rest_;
      const auto [letter, value] = read_word(block);
      const std::string_view word = word_start.substr(0, word_start.size() - rest_.size());
      if (letter != 'G' && letter != 'M') {
        if (block.has(letter)) block.throw_error("the line has two ", letter, " words");
        block.values[letter - 'A'] = value;
        continue;
      }
      const int code = int(std::lround(std::clamp(value, -1., 1e6) * 10));
      if (letter == 'G' ? is_unsupported_g(code) : is_one_of(code, {970, 980, 990}))
        block.throw_error(quote_excerpt(word), " changes the path or its timing, and is not supported");
      if (letter == 'G' ? is_known_g(code) : is_one_of(code, {20, 30, 40, 50, 300, 820, 830}) || is_fan_code(code)) {
        (letter == 'G' ? block.g_codes : block.m_codes).push_back(code);
        continue;
      }
      block.skipped_words.push_back(word);
      if (letter == 'G') unknown_g = word;
      // The rest of the line belongs to the unknown M code, as in M104 S200, unless it is another command.
      if (letter == 'M' && block.g_codes.empty() && !is_at_command()) break;
    }
    if (!unknown_g.empty() && !block.has_g({0, 10, 20, 30})) {
      if (block.has_any("XYZ")) block.throw_error(quote_excerpt(unknown_g), " has coordinates, and is not supported");
      if (block.g_codes.empty()) block.values.fill(kMissing);
    }
    return true;
  }

 private:
  // Marlin's M106 and M107, which switch a laser that is wired to the fan's output.
  bool is_fan_code(int code) const { return reads_fan_codes_ && is_one_of(code, {1060, 1070}); }

  static bool is_homing(const GcodeBlock& block) { return block.has_g({280}); }

  // The last list only selects defaults, a tool's length or path blending.
  static bool is_known_g(int code) {
    return is_one_of(code, {0, 10, 20, 30, 40, 170, 180, 190, 200, 210, 280, 530, 700, 710, 750, 760, 900, 901}) ||
           is_one_of(code, {910, 911, 920, 921, 940, 540, 550, 560, 570, 580, 590}) ||
           is_one_of(code, {400, 430, 490, 500, 610, 640, 690, 800});
  }

  // Polar coordinates, cutter compensation, scaling, a macro call, rotation, and feeds by time or by revolution.
  static bool is_unsupported_g(int code) { return is_one_of(code, {160, 410, 420, 510, 650, 680, 930, 950}); }

  // Skips separators and comments. Returns false at the end of the line, or at its checksum.
  bool advance_to_word() {
    while (!rest_.empty() && !rest_.starts_with("//") && !is_one_of(rest_[0], {';', '%', '*', '\x1a'})) {
      if (rest_[0] == '(') {
        for (int depth = 0; !rest_.empty() && (depth += (rest_[0] == '(') - (rest_[0] == ')'));) rest_.remove_prefix(1);
      } else if (rest_.starts_with("\xc2\xa0")) {
        rest_.remove_prefix(1);  // a no-break space
      } else if (!is_one_of(rest_[0], {' ', '\t', ',', '/'})) {
        return true;
      }
      rest_.remove_prefix(!rest_.empty());
    }
    return false;
  }

  // Returns the M code that LASER_ON or LASER_OFF stands for, or 0 if neither is next.
  int read_laser_keyword() {
    if (rest_.size() < 7 || !equals_ignoring_case(rest_.substr(0, 5), "LASER")) return 0;
    const std::size_t start = 5 + is_one_of(rest_[5], {'_', ' '});
    const std::string_view state = rest_.substr(start, rest_.find_first_of(" \t;(", start) - start);
    const int code = equals_ignoring_case(state, "ON") ? 30 : equals_ignoring_case(state, "OFF") ? 50 : 0;
    if (code) rest_.remove_prefix(start + state.size());
    return code;
  }

  bool is_at_command() {
    return advance_to_word() && rest_.size() > 1 && is_one_of(rest_[0] & ~0x20, {'G', 'M'}) && is_digit(rest_[1]);
  }

  std::pair<char, double> read_word(const GcodeBlock& block) {
    const std::string_view word = rest_;
    const std::size_t start = std::min(word.find_first_not_of(" \t=", 1), word.size());
    const auto skip_digits = [&](std::size_t from) {
      return std::size_t(std::find_if_not(word.begin() + from, word.end(), is_digit) - word.begin());
    };
    const auto is_at = [&](std::size_t index, std::string_view characters) {
      return index < word.size() && characters.find(word[index]) != characters.npos;
    };
    std::size_t end = skip_digits(start + is_at(start, "+-"));
    if (is_at(end, ".") || (is_at(end, ",") && skip_digits(end + 1) > end + 1)) end = skip_digits(end + 1);
    // Scripts print small numbers as X1e-05. In any other case, E starts the next word.
    if (is_at(0, "XYZIJRP") && is_at(end, "e") && is_at(end + 1, "+-")) end = skip_digits(end + 2);
    number_.assign(word.substr(start, end - start));
    const std::size_t comma = number_.find(',');
    if (comma != number_.npos) number_[comma] = '.';
    double value = 0;
    // G28 X names an axis, and M3 I selects Marlin's inline mode.
    const bool is_flag = number_.empty() && (is_homing(block) || (is_at(0, "Ii") && block.has_m({30, 40, 50})));
    if (!is_letter(word[0]) || !(is_flag || parse_number(number_, value)) || std::abs(value) > 1e12) {
      const bool is_expression = is_at(0, "#[=") || is_at(start, "#[") || is_at(start - 1, "=");
      block.throw_error(quote_excerpt(word), is_expression ? " has a variable or an expression, which is not supported"
                                                           : " does not start with a letter and a number");
    }
    if (comma != number_.npos && number_.size() == comma + 4 && is_at(0, "FfSs") && value >= 1 && value < 100)
      block.throw_error("the comma in ", quote_excerpt(word), " may be a decimal mark or a thousands separator");
    rest_.remove_prefix(end);
    return {char(word[0] & ~0x20), value};
  }

  // A controller's own command, such as SET_FAN_SPEED or $H.
  void skip_keyword_command(GcodeBlock& block) {
    const std::string_view keyword = rest_.substr(0, rest_.find_first_of(" \t=;(["));
    bool affects_path = !block.g_codes.empty() || block.has_any("XYZO");
    for (const char* name : {"CALL", "DWELL", "FOR", "GOTO", "IF", "REPEAT", "WHILE"})
      affects_path |= equals_ignoring_case(keyword, name);
    const std::string_view arguments = rest_.substr(0, rest_.find_first_of(";("));
    for (std::size_t i = 1; i + 1 < arguments.size(); ++i) {
      affects_path |= !is_letter(arguments[i - 1]) && is_one_of(arguments[i] & ~0x20, {'X', 'Y'}) &&
                      (is_digit(arguments[i + 1]) || arguments[i + 1] == '-');
    }
    if (affects_path)
      block.throw_error(quote_excerpt(keyword), " may change the path or its timing, and is not supported");
    block.skipped_words.push_back(keyword);
  }

  std::string_view text_, rest_;
  std::size_t offset_;
  bool reads_fan_codes_;
  std::string number_;
};

}  // namespace meltpool::io
