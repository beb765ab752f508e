// Interprets G-code as the marks of one laser.
#pragma once

#include <array>

#include "io/parsing.hpp"

namespace meltpool::io {

// The properties of a whole program from which its dialect is inferred.
struct GcodeSurvey {
  bool has_laser_switch = false;  // M3, M4 or M106
  bool has_extrusion = false;     // E in a move along X or Y
  bool has_feed = false;
  double max_power = kMissing;  // the largest S
  double max_dwell = 0;         // the largest P of G4
  bool has_fractional_dwell = false;
  StringTable skipped_words;
  std::size_t end = 0;  // offset after the last block that runs
};

// With `has_fan_laser`, M106 and M107 are laser commands.
GcodeSurvey survey_gcode(std::string_view text, bool has_fan_laser);

struct GcodeDialect {
  bool has_laser_switch;    // the laser is off until M3 or M4
  bool has_power;           // S sets the power
  bool marks_by_extrusion;  // only a move that advances E marks
  bool has_fan_laser;       // M106 and M107 switch the laser
  double dwell_unit_s;      // of P in G4
};

// The modal settings and the position between two blocks.
struct GcodeState {
  enum LaserMode { kInitial, kOff, kConstant, kDynamic };

  std::array<double, 3> position_mm{}, offset_mm{};  // position = programmed value + offset of G92
  double unit_mm = 1, feed_unit_s = 60, feed_mm_s = kMissing, power = kMissing, extruder_position = 0;
  int motion = -1, plane = 170, work_system = 0;  // G codes, times ten
  LaserMode laser_mode = kInitial;
  bool is_relative = false, is_extruder_relative = false, has_absolute_centers = false;
  bool has_position = false, has_height = false;
  bool is_blanked = false;  // a rapid move turns the beam off until the next feed move, M3 or S
  // The motion since the last mark.
  std::array<double, 2> mark_end_mm{};
  double dwell_s = 0, travel_s = 0, travel_speed_mm_s = 0;
  bool has_untimed_travel = false;
};

// The columns of RawLayer.
struct GcodeMark {
  double power_w, speed_mm_s, exposure_s, jump_speed_mm_s, pause_s;
};

struct GcodeLayer {
  std::vector<double> xy_mm;
  std::vector<GcodeMark> marks;
  double z_mm = kMissing;
  double dwell_before_s = 0, travel_before_s = 0;  // between the previous mark and the first of `marks`
  bool starts_at_origin = false;                   // a mark precedes any positioning move
  std::size_t end = 0;                             // offset of the block with the next layer's first mark
  GcodeState state;                                // at `end`
};

// Runs the blocks from offset `start` until one marks at a second height. Arcs become chords within `chord_error_mm`,
// or one chord each if that is infinite.
GcodeLayer interpret_gcode_layer(std::string_view text, std::size_t start, const GcodeState& state,
                                 const GcodeDialect& dialect, double chord_error_mm);

}  // namespace meltpool::io
