#include "io/xml.hpp"

#include <array>

namespace meltpool::io {
namespace {

constexpr std::size_t kMaxDepth = 64, kMaxSkeletonNodes = 1'500'000, kMaxAttributes = 256, kMaxSkippedNames = 100;

constexpr auto kIsNameCharacter = [] {
  std::array<bool, 256> allowed{};
  for (int c = 0; c < 256; ++c) {
    allowed[c] = c > 127 || is_letter(char(c)) || is_digit(char(c)) || c == '_' || c == ':' || c == '.' || c == '-';
  }
  return allowed;
}();

class XmlSplitter {
 public:
  XmlSplitter(std::string_view text, std::vector<XmlTable>& tables) : text_(text), tables_(tables) {}

  XmlSplit split_document() {
    while (find_next_tag()) {
      const std::string_view rest = text_.substr(tag_start_ = offset_);
      if (rest.starts_with("</")) {
        const std::string_view content = text_.substr(content_start_, tag_start_ - content_start_);
        read_end_tag();
        close_element(content);
      } else if (rest.starts_with("<?")) {
        skip_past("?>");
      } else if (rest.starts_with("<!--")) {
        offset_ += 4;  // "<!-->" does not end the comment
        skip_past("-->");
      } else if (rest.starts_with("<![CDATA[")) {
        skip_past("]]>");
      } else if (rest.starts_with("<!")) {
        throw ParseError(tag_start_, "a DOCTYPE or entity declaration is not allowed in a scan file");
      } else {
        open_element();
      }
    }
    if (!stack_.empty()) throw ParseError(text_.size(), "the file ends inside an element: it is truncated");
    result_.skeleton += text_.substr(copied_until_);
    for (XmlTable& table : tables_) {
      for (XmlField& field : table.fields) {
        if (!field.values.empty()) field.values.resize(table.start_offsets.size(), kMissing);
      }
    }
    return std::move(result_);
  }

 private:
  struct OpenElement {
    std::string_view qualified_name, name;  // with and without the root's namespace prefix
    XmlTable* table;                        // the table of the innermost enclosing row
    bool is_row;
  };

  [[noreturn]] void throw_truncated() const {
    throw ParseError(tag_start_, "the file ends inside a tag: it is truncated");
  }

  bool find_next_tag() {
    while (offset_ < text_.size() && text_[offset_] != '<') ++offset_;
    return offset_ < text_.size();
  }

  void consume_character(char expected) {
    if (skip_spaces() != expected) throw ParseError(tag_start_, "a tag is malformed");
    ++offset_;
  }

  void read_end_tag() {
    offset_ += 2;
    const std::string_view name = read_name();
    consume_character('>');
    if (stack_.empty()) throw ParseError(tag_start_, "an end tag has no start tag");
    if (const auto expected = stack_.back().qualified_name; name != expected) {
      throw ParseError(tag_start_, "the end tag ", quote_excerpt(name), " does not close ", quote_excerpt(expected));
    }
  }

  void skip_past(std::string_view end) {
    if ((offset_ = text_.find(end, offset_)) == text_.npos) throw_truncated();
    offset_ += end.size();
  }

  std::string_view read_name() {
    const std::size_t start = offset_;
    while (offset_ < text_.size() && kIsNameCharacter[std::uint8_t(text_[offset_])]) ++offset_;
    if (offset_ == text_.size()) throw_truncated();
    if (offset_ == start) throw ParseError(tag_start_, "a tag has no name, or the text is not UTF-8");
    return text_.substr(start, offset_ - start);
  }

  char skip_spaces() {
    while (offset_ < text_.size() && is_whitespace(text_[offset_])) ++offset_;
    if (offset_ == text_.size()) throw_truncated();
    return text_[offset_];
  }

  void open_element() {
    ++offset_;
    const std::string_view qualified_name = read_name();
    std::string_view name = qualified_name;
    if (stack_.empty()) prefix_ = name.substr(0, name.find(':') + 1);
    // Elements in the root's namespace match by local name. All others keep their prefix and match no table.
    if (name.starts_with(prefix_)) name.remove_prefix(prefix_.size());
    XmlTable* const parent_table = stack_.empty() ? nullptr : stack_.back().table;
    const auto match =
        std::ranges::find_if(tables_, [&](auto& table) { return equals_ignoring_case(name, table.element); });
    const bool is_row = match != tables_.end() && !stack_.empty();
    if (stack_.size() == kMaxDepth) throw ParseError(tag_start_, "elements are nested more than 64 deep");
    if (is_row && std::ranges::find(stack_, &*match, &OpenElement::table) != stack_.end()) {
      throw ParseError(tag_start_, "<", name, "> is nested in itself: an end tag is missing");
    }
    if (is_row && !parent_table) {
      result_.skeleton += text_.substr(copied_until_, tag_start_ - copied_until_);
      copied_until_ = tag_start_;
    }
    if (is_row && !match->fields.empty()) match->start_offsets.push_back(tag_start_);
    stack_.push_back({qualified_name, name, is_row ? &*match : parent_table, is_row});
    const std::size_t attribute_count = read_attributes(is_row && !match->fields.empty() ? &*match : nullptr);
    if (!is_row && !parent_table && (skeleton_node_count_ += 1 + attribute_count) > kMaxSkeletonNodes) {
      throw ParseError(tag_start_, "there are more than 1,500,000 elements and attributes that are not vectors");
    }
    const bool is_empty = text_[offset_] == '/';
    offset_ += is_empty;
    consume_character('>');
    content_start_ = offset_;
    if (is_empty) close_element({});
  }

  // Returns the number of attributes.
  std::size_t read_attributes(XmlTable* table) {
    other_attributes_.clear();
    std::size_t count = 0;
    for (; skip_spaces() != '>' && text_[offset_] != '/'; ++count) {
      const std::size_t start = offset_;
      const std::string_view name = read_name();
      consume_character('=');
      const char quote = skip_spaces();
      if ((quote != '"' && quote != '\'') || count == kMaxAttributes) throw ParseError(start, "a tag is malformed");
      const std::size_t value_start = ++offset_;
      while (offset_ < text_.size() && text_[offset_] != quote && text_[offset_] != '<') ++offset_;
      consume_character(quote);
      if (table && !store_field(*table, name, text_.substr(value_start, offset_ - 1 - value_start))) {
        (other_attributes_ += ' ') += text_.substr(start, offset_ - start);
      }
    }
    if (table && !other_attributes_.empty() && table->fields.back().name == "*") {
      get_current_value(*table, table->fields.back()) = result_.strings.intern(other_attributes_);
    }
    return count;
  }

  void close_element(std::string_view content) {
    const OpenElement closed = stack_.back();
    stack_.pop_back();
    content_start_ = offset_;
    if (!closed.table) return;
    XmlTable& table = *closed.table;
    if (!closed.is_row) {
      if (!store_field(table, closed.name, content)) record_skipped_element(closed.name, trim_spaces(content));
      return;
    }
    if (!stack_.back().table) {
      result_.skeleton.append(std::count(text_.begin() + copied_until_, text_.begin() + offset_, '\n'), '\n');
      copied_until_ = offset_;
    }
    if (table.fields.empty()) return;
    table.end_offsets.push_back(offset_);
    for (const XmlField& field : table.fields) {
      if (field.type == 'N' && field.values.size() < table.start_offsets.size()) {
        throw ParseError(table.start_offsets.back(), "<", closed.name, "> has no ", field.name);
      }
    }
  }

  void record_skipped_element(std::string_view name, std::string_view value) {
    StringTable& names = result_.skipped_elements;
    if (!value.empty() && value != "0" && names.strings.size() < kMaxSkippedNames) names.intern(name);
  }

  static double& get_current_value(const XmlTable& table, XmlField& field) {
    while (field.values.size() < table.start_offsets.size()) field.values.push_back(kMissing);
    return field.values.back();
  }

  // Stores `value` in the current row. Returns false if `table` has no field `name`.
  bool store_field(XmlTable& table, std::string_view name, std::string_view value) {
    const auto field =
        std::ranges::find_if(table.fields, [&](auto& candidate) { return equals_ignoring_case(name, candidate.name); });
    if (field == table.fields.end()) return false;
    if ((value = trim_spaces(value)).empty()) return true;
    if (field->values.size() == table.start_offsets.size()) {
      throw ParseError(tag_start_, quote_excerpt(name), " is given twice");
    }
    if (field->type == 't') {
      get_current_value(table, *field) = result_.strings.intern(value);
    } else if (!parse_number(value, get_current_value(table, *field))) {
      throw ParseError(tag_start_, name, " is ", quote_excerpt(value), ", which is not a finite number");
    }
    return true;
  }

  std::string_view text_, prefix_;
  std::vector<XmlTable>& tables_;
  std::vector<OpenElement> stack_;
  std::size_t offset_ = 0, tag_start_ = 0, content_start_ = 0, copied_until_ = 0, skeleton_node_count_ = 0;
  std::string other_attributes_;
  XmlSplit result_;
};

}  // namespace

XmlSplit split_xml(std::string_view text, std::vector<XmlTable>& tables) {
  return XmlSplitter(text, tables).split_document();
}

}  // namespace meltpool::io
