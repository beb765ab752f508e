// Shared by the scan-file parsers: the error type, number parsing and string interning.
#pragma once

#if defined(__linux__)
#include <sys/mman.h>
#elif defined(__APPLE__)
#include <xlocale.h>
#endif

#include <algorithm>
#include <bit>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace meltpool::io {

static_assert(std::endian::native == std::endian::little, "binary scan files are read without byte swapping");

constexpr double kMissing = std::numeric_limits<double>::quiet_NaN();
constexpr double kPowersOfTen[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

// Invalid input at `offset` bytes from the start of the parsed data. The message is `parts`, concatenated.
struct ParseError : std::runtime_error {
  template <class... Parts>
  [[gnu::cold]] ParseError(std::size_t position, Parts... parts)
      : std::runtime_error((std::ostringstream() << ... << parts).str()), offset(position) {}
  std::size_t offset;
};

// The geometry of a record's vectors. The first three values are the direction codes of a CLI polyline.
enum GeometryType : std::int32_t { kClockwise, kCounterclockwise, kOpen, kHatches, kSpots };

template <class T>
T load_unaligned(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// Reserves `count` elements, on huge pages above 4 MiB: page faults would cost more than decoding a large layer.
template <class T>
void reserve_huge_pages(std::vector<T>& values, std::size_t count) {
  values.reserve(count);
#ifdef MADV_HUGEPAGE
  if (const std::size_t bytes = count * sizeof(T); bytes > 1 << 22) {
    const auto start = reinterpret_cast<std::uintptr_t>(values.data());
    madvise(reinterpret_cast<void*>((start + 4095) & ~std::uintptr_t(4095)), bytes - 4096, MADV_HUGEPAGE);
  }
#endif
}

inline bool is_line_end(char c) { return c == '\n' || c == '\r'; }
inline bool is_whitespace(char c) { return c == ' ' || c == '\t' || is_line_end(c); }
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

inline std::string_view trim_spaces(std::string_view text) {
  while (!text.empty() && is_whitespace(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_whitespace(text.back())) text.remove_suffix(1);
  return text;
}

// Compares `text` with the ASCII string `uppercase`.
inline bool equals_ignoring_case(std::string_view text, std::string_view uppercase) {
  return std::ranges::equal(text, uppercase, {}, [](char c) { return is_letter(c) ? c & ~0x20 : c; });
}

// Returns the first 30 characters of `text` in quotes and as printable ASCII, for an error message.
inline std::string quote_excerpt(std::string_view text) {
  std::string excerpt(text.substr(0, 30));
  for (char& c : excerpt) c = c >= ' ' && c <= '~' ? c : '?';
  return "'" + excerpt + (text.size() > excerpt.size() ? "...'" : "'");
}

// Reads the finite number that starts at `first` into `value`. Returns its end, or null if there is none.
inline const char* read_number(const char* first, const char* last, double& value) {
  if (first != last && *first == '+') ++first;
  const bool is_negative = first != last && *first == '-';
  const char *cursor = first + is_negative, *point = nullptr;
  std::uint64_t mantissa = 0;
  for (; cursor != last && is_digit(*cursor); ++cursor) mantissa = 10 * mantissa + (*cursor - '0');
  if (cursor != last && *cursor == '.') {
    for (point = cursor++; cursor != last && is_digit(*cursor); ++cursor) mantissa = 10 * mantissa + (*cursor - '0');
  }
  const auto digit_count = cursor - first - is_negative - bool(point);
  if (digit_count == 0) return nullptr;
  // Up to 15 digits and their power of ten are exact as doubles, so one division rounds as from_chars would.
  if (digit_count <= 15 && (cursor == last || (*cursor | 0x20) != 'e')) {
    value = double(mantissa) / kPowersOfTen[point ? cursor - point - 1 : 0] * (is_negative ? -1 : 1);
    return cursor;
  }
#ifdef __cpp_lib_to_chars
  const auto [end, error] = std::from_chars(first, last, value);
  return error == std::errc() && std::isfinite(value) ? end : nullptr;
#else
  // libc++ reads doubles with from_chars only from version 20, and from macOS 26.
  static const locale_t c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string text(first, std::find_if_not(cursor + std::min<std::ptrdiff_t>(2, last - cursor), last, is_digit));
  char* end;
  value = strtod_l(text.c_str(), &end, c_locale);
  return std::isfinite(value) ? first + (end - text.c_str()) : nullptr;
#endif
}

// Parses `text` into `value`. Returns false unless all of `text` is one finite number.
inline bool parse_number(std::string_view text, double& value) {
  return !text.empty() && read_number(text.data(), text.data() + text.size(), value) == text.data() + text.size();
}

// Assigns indices to distinct strings in order of first occurrence, so that a text column is stored as numbers.
struct StringTable {
  std::vector<std::string> strings;

  std::int32_t intern(std::string_view text) {
    if (!strings.empty() && strings[last_index_] == text) return last_index_;
    auto entry = indices_.find(text);
    if (entry == indices_.end()) {
      entry = indices_.emplace(text, std::int32_t(strings.size())).first;
      strings.emplace_back(text);
    }
    return last_index_ = entry->second;
  }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  std::unordered_map<std::string, std::int32_t, Hash, std::equal_to<>> indices_;
  std::int32_t last_index_ = 0;
};

}  // namespace meltpool::io
