// A libFuzzer target for the XML splitter. From the project's root:
//   clang++ -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -Icpp tests/fuzz/xml.cpp cpp/io/xml.cpp -o fuzz-xml
#include "io/xml.hpp"

using namespace meltpool::io;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::vector<XmlTable> tables{{"SEGMENT", {{"TYPE", 't'}, {"X", 'n'}, {"*", 't'}}}, {"HATCH", {{"X1", 'N'}}}};
  try {
    const XmlSplit split = split_xml({reinterpret_cast<const char*>(data), size}, tables);
    if (split.skeleton.size() > size) std::abort();
    for (const XmlTable& table : tables) {
      const std::size_t row_count = table.start_offsets.size();
      if (table.end_offsets.size() != row_count) std::abort();
      for (const XmlField& field : table.fields) {
        if (!field.values.empty() && field.values.size() != row_count) std::abort();
      }
    }
  } catch (const ParseError& error) {
    if (error.offset > size) std::abort();
  }
  return 0;
}
