// Common Layer Interface geometry: ASCII, binary, and the state commands of CLI+.
#pragma once

#include <array>

#include "io/parsing.hpp"

namespace meltpool::io {

struct CliEncoding {
  bool is_binary;
  bool is_aligned;         // $$ALIGN pads each 16-bit field to 32 bits
  bool has_signed_shorts;  // 16-bit coordinates are signed
  double mm_per_unit;
};

struct CliParameters {
  double power_w = kMissing, speed_mm_s = kMissing, focus_mm = kMissing, spot_um = 0, laser = kMissing, kind = kMissing;
  double jump_speed_mm_s = kMissing, jump_delay_s = kMissing, mark_delay_s = kMissing;
  double laser_on_delay_s = kMissing, laser_off_delay_s = kMissing, polygon_delay_s = kMissing;
  double style = 0;  // index in CliLayer::passthrough_commands
};

// The current CLI+ settings. Each applies until it is set again, also across layers.
struct CliState {
  CliParameters parameters;
  std::string passthrough_commands;  // all other state commands, verbatim, one per line
  bool has_decimal_commas = false;   // an earlier number had one
};

struct CliHeader {
  struct Entry {
    std::string_view name;
    std::string arguments;
    std::size_t start, stop;
  };
  std::vector<Entry> entries;
  CliState state;
  std::size_t end;
};

CliHeader read_cli_header(std::string_view file);

// The result of one pass over a layer that does not decode its vectors.
struct CliLayerInfo {
  double z = kMissing;  // in file units; NaN for the preamble (the data before the first layer)
  std::size_t end;      // offset of the next layer
  bool is_last = true, has_state_changed = false;
  std::int32_t geometry_type_mask = 0;  // bit i is set if the layer has vectors of GeometryType i
  std::int32_t list_mask = 0;           // bit i is set if the layer has a list of CliListType i
  CliState state;                       // at the end of the layer
  // (min x, min y, max x, max y) of the 16-bit coordinates, interpreted as signed and as unsigned.
  std::array<std::int32_t, 4> signed_bounds{65535, 65535, -65535, -65535}, unsigned_bounds = signed_bounds;
};

// Inspects the layer at offset `start` or, if `is_preamble`, only the data before the first layer.
CliLayerInfo inspect_cli_layer(std::string_view file, std::size_t start, bool is_preamble, const CliEncoding& encoding,
                               CliState state);

struct CliRecord {
  std::int64_t part, geometry;
};

// $$POWERS, $$SPEEDS and $$WAIT list pairs of a vector's index in its record and a value.
enum CliListType : std::int64_t { kPowers, kSpeeds, kWaits };

struct CliListEntry {
  std::int64_t list_type, offset;
  std::int64_t record;  // the number of records before the list
  double index, value;
};

struct CliLayer {
  std::vector<double> xy_mm;
  std::vector<std::int64_t> record_index;  // per vector
  std::vector<CliListEntry> list_entries;
  std::vector<CliRecord> records;
  std::vector<std::int64_t> parameters_index;  // per record
  std::vector<CliParameters> parameters;
  StringTable passthrough_commands;
};

CliLayer decode_cli_layer(std::string_view layer, const CliEncoding& encoding, CliState state);

}  // namespace meltpool::io
