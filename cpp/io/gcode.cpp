#include "io/gcode.hpp"

#include <complex>
#include <numbers>

#include "io/gcode_blocks.hpp"

namespace meltpool::io {
namespace {

constexpr std::size_t kMaxChords = 1'000'000, kMaxSkippedWords = 100;
constexpr double kHeightToleranceMm = 5e-5, kJoinMm = 1e-6, kFullTurn = 2 * std::numbers::pi;
// Rounded coordinates put an arc's end this far from its circle, plus the same fraction of its radius.
constexpr double kArcTolerance = 0.01;
constexpr double kFullFanSpeed = 255;  // the S of an M106 that has none

using Point = std::complex<double>;

struct Arc {
  Point center;
  double sweep;  // counterclockwise, in radians
};

class Interpreter {
 public:
  Interpreter(const GcodeState& state, const GcodeDialect& dialect, double chord_error_mm)
      : state_(state), dialect_(dialect), chord_error_mm_(chord_error_mm) {}

  GcodeLayer run_layer(std::string_view text, std::size_t start) {
    GcodeBlockReader reader(text, start, dialect_.has_fan_laser);
    for (layer_.state = state_, layer_.end = start; reader.read_block(block_) && run_block();) {
      layer_.state = state_, layer_.end = reader.offset();
    }
    return std::move(layer_);
  }

 private:
  Point get_position() const { return {state_.position_mm[0], state_.position_mm[1]}; }

  // Returns false if the block marks at another height than the layer's.
  bool run_block() {
    for (const int code : block_.g_codes) select_mode(code);
    for (const int code : block_.m_codes) {
      if (code == 30 || code == 1060) state_.laser_mode = GcodeState::kConstant, state_.is_blanked = false;
      if (code == 40) state_.laser_mode = GcodeState::kDynamic;
      if (code == 1060) state_.power = kFullFanSpeed;
      if (code == 50 || code == 1070) state_.laser_mode = GcodeState::kOff;
      if (code == 820 || code == 830) state_.is_extruder_relative = code == 830;
    }
    if (block_.has_g({40})) return run_dwell();
    if (block_.get('F') < 0 || block_.get('S') < 0) block_.throw_error("F or S is negative");
    if (block_.get('F') > 0) state_.feed_mm_s = block_.get('F') * state_.unit_mm / state_.feed_unit_s;
    if (block_.has('S')) state_.power = block_.get('S'), state_.is_blanked = false;
    if (block_.has_g({920})) return set_offsets(), true;
    if (block_.has_g({280})) return move_home(), true;
    const bool is_extruding = advance_extruder();
    return block_.has_any(state_.motion >= 20 ? "XYZIJR" : "XYZ") ? run_move(is_extruding) : true;
  }

  void select_mode(int code) {
    if (code <= 30) state_.motion = code;
    if (code >= 170 && code <= 190) state_.plane = code;
    if (code == 200 || code == 700) state_.unit_mm = 25.4;
    if (code == 210 || code == 710) state_.unit_mm = 1;
    if (code == 750 || code == 760 || code == 940) state_.feed_unit_s = code == 760 ? 1 : 60;
    if (code == 900 || code == 910) state_.is_relative = code == 910;
    if (code == 901 || code == 911) state_.has_absolute_centers = code == 901;
    if (code == 921) state_.offset_mm = {};
    if (code >= 540 && code <= 590 && !is_one_of(std::exchange(state_.work_system, code), {0, code}))
      block_.throw_error("G", code / 10, " selects a second work offset, whose value is not in the file");
  }

  // G92 gives the current position the block's coordinates.
  void set_offsets() {
    for (int axis = 0; axis < 3; ++axis) {
      if (const double value = block_.get('X' + axis); !std::isnan(value))
        state_.offset_mm[axis] = state_.position_mm[axis] - value * state_.unit_mm;
    }
    if (block_.has('E')) state_.extruder_position = block_.get('E');
    state_.has_position |= block_.has_any("XY");
  }

  void move_home() {
    for (int axis = 0; axis < 3; ++axis) {
      if (block_.has('X' + axis) || !block_.has_any("XYZ")) state_.position_mm[axis] = 0;
    }
    state_.has_position = state_.has_untimed_travel = state_.is_blanked = true;
  }

  bool advance_extruder() {
    if (!block_.has('E')) return false;
    const bool is_relative = state_.is_relative || state_.is_extruder_relative;
    const double change = block_.get('E') - (is_relative ? 0 : state_.extruder_position);
    state_.extruder_position += change;
    return change > 0;
  }

  bool is_powered() const { return !dialect_.has_power || state_.power > 0; }

  // With M3, the beam stays on during a dwell, which makes a stationary spot. With M4, it is on only while it moves.
  bool run_dwell() {
    double dwell_s = block_.has('P') ? block_.get('P') * dialect_.dwell_unit_s : 0;
    for (const char letter : {'S', 'X', 'U', 'F'}) {
      if (!block_.has('P') && block_.has(letter)) dwell_s = block_.get(letter);
    }
    if (dwell_s < 0) block_.throw_error("the dwell is negative");
    const bool is_on = state_.laser_mode == GcodeState::kConstant && is_powered() && !state_.is_blanked;
    if (is_on && dwell_s > 0 && state_.has_position) return add_mark(get_position(), get_position(), dwell_s);
    state_.dwell_s += dwell_s;
    return true;
  }

  bool run_move(bool is_extruding) {
    if (state_.motion < 0) block_.throw_error("coordinates precede the first G0, G1, G2 or G3");
    const Point from = get_position();
    const double from_z_mm = state_.position_mm[2];
    for (int axis = 0; axis < 3; ++axis) {
      if (!block_.has('X' + axis)) continue;
      double& position_mm = state_.position_mm[axis];
      const double base_mm = block_.has_g({530}) ? 0 : state_.is_relative ? position_mm : state_.offset_mm[axis];
      position_mm = base_mm + block_.get('X' + axis) * state_.unit_mm;
    }
    const Point to = get_position();
    const bool had_height = std::exchange(state_.has_height, state_.has_height || block_.has('Z'));
    const bool had_position = std::exchange(state_.has_position, state_.has_position || block_.has_any("XY"));
    const double rise_mm = std::abs(state_.position_mm[2] - from_z_mm);
    const bool is_arc = state_.motion >= 20, is_inclined = rise_mm > kHeightToleranceMm;
    const Arc arc = is_arc ? find_arc(from, to) : Arc{};
    const double length_mm = is_arc ? std::abs(from - arc.center) * std::abs(arc.sweep) : std::abs(to - from);
    state_.is_blanked = state_.motion == 0;
    const bool is_enabled = state_.laser_mode > GcodeState::kOff ||
                            (state_.laser_mode == GcodeState::kInitial && !dialect_.has_laser_switch);
    // In a program with no laser commands, a change of height is a positioning move.
    const bool is_controlled = dialect_.has_laser_switch || dialect_.has_power;
    const bool is_marking = state_.motion > 0 && is_enabled && is_powered() && length_mm > 0 &&
                            (is_extruding || !dialect_.marks_by_extrusion) && (is_controlled || !is_inclined);
    if (!is_marking) return add_travel(std::hypot(length_mm, rise_mm)), true;
    if (is_inclined && had_height) block_.throw_error("the move changes Z with the laser on, but must be horizontal");
    if (!(is_arc && std::isfinite(chord_error_mm_) ? add_chords(from, to, arc) : add_mark(from, to, 0))) return false;
    layer_.starts_at_origin |= !had_position;
    return true;
  }

  void add_travel(double length_mm) {
    if (length_mm == 0) return;
    if (state_.motion == 0 || std::isnan(state_.feed_mm_s)) {
      state_.has_untimed_travel = true;
    } else {
      state_.travel_s += length_mm / state_.feed_mm_s;
      state_.travel_speed_mm_s = std::max(state_.travel_speed_mm_s, state_.feed_mm_s);
    }
  }

  Arc find_arc(Point from, Point to) const {
    if (state_.plane != 170) block_.throw_error("the arc must be in the XY plane (G17)");
    const double direction = state_.motion == 30 ? 1 : -1;
    const Point center = find_center(from, to, direction);
    const double radius_mm = std::abs(from - center), error_mm = std::abs(std::abs(to - center) - radius_mm);
    if (radius_mm == 0 || error_mm > kArcTolerance * (1 + radius_mm))
      block_.throw_error("the arc's ends are ", radius_mm, " and ", std::abs(to - center), " mm from its center");
    double sweep = direction * std::arg((to - center) / (from - center));
    if (std::abs(to - from) <= kJoinMm) sweep = 0;
    if (sweep <= 0) sweep += kFullTurn;
    return {center, direction * (sweep + kFullTurn * (block_.get('P') > 1 ? std::floor(block_.get('P')) - 1 : 0))};
  }

  Point find_center(Point from, Point to, double direction) const {
    if (block_.has_any("IJ")) {
      const Point words(block_.has('I') ? block_.get('I') : 0, block_.has('J') ? block_.get('J') : 0);
      const Point origin(state_.offset_mm[0], state_.offset_mm[1]);
      return (state_.has_absolute_centers ? origin : from) + words * state_.unit_mm;
    }
    // A negative R selects the longer of the two arcs.
    const double radius_mm = block_.get('R') * state_.unit_mm, half_mm = std::abs(to - from) / 2;
    if (half_mm == 0 || !(std::abs(radius_mm) >= half_mm - kArcTolerance))
      block_.throw_error("the arc needs I and J, or an R of at least half the distance between two distinct ends");
    const double height_mm = std::sqrt(std::max(radius_mm * radius_mm - half_mm * half_mm, 0.));
    return (from + to) / 2. + (to - from) * Point(0, direction * std::copysign(height_mm, radius_mm) / (2 * half_mm));
  }

  bool add_chords(Point from, Point to, const Arc& arc) {
    const double radius_mm = std::abs(from - arc.center), growth = std::abs(to - arc.center) / radius_mm - 1;
    const double step = std::min(std::sqrt(8 * chord_error_mm_ / radius_mm), kFullTurn / 16);
    const double count = std::ceil(std::abs(arc.sweep) / step);
    if ((chord_count_ += count) > kMaxChords) block_.throw_error("the layer's arcs need over 1,000,000 chords");
    Point start = from;
    for (int i = 1; i <= count; ++i) {
      const Point end = arc.center + (from - arc.center) * std::polar(1 + growth * i / count, arc.sweep * i / count);
      if (!add_mark(std::exchange(start, end), i == count ? to : end, 0)) return false;
    }
    return true;
  }

  bool add_mark(Point from, Point to, double exposure_s) {
    GcodeMark mark{state_.power, state_.feed_mm_s, exposure_s, kMissing, state_.dwell_s + state_.travel_s};
    if (layer_.marks.empty()) {
      layer_.z_mm = state_.position_mm[2];
      layer_.dwell_before_s = state_.dwell_s, layer_.travel_before_s = state_.travel_s, mark.pause_s = 0;
    } else if (std::abs(state_.position_mm[2] - layer_.z_mm) > kHeightToleranceMm) {
      return false;
    } else if (state_.travel_s > 0 && !state_.has_untimed_travel) {
      // Feed moves with the laser off become a straight jump, and a pause for the rest of their time.
      const double jump_mm = std::abs(from - Point(state_.mark_end_mm[0], state_.mark_end_mm[1]));
      mark.jump_speed_mm_s = state_.travel_speed_mm_s;
      mark.pause_s = std::max(std::round((mark.pause_s - jump_mm / mark.jump_speed_mm_s) * 1e12) / 1e12, 0.);
    }
    layer_.xy_mm.insert(layer_.xy_mm.end(), {from.real(), from.imag(), to.real(), to.imag()});
    layer_.marks.push_back(mark);
    state_.mark_end_mm = {to.real(), to.imag()};
    state_.dwell_s = state_.travel_s = state_.travel_speed_mm_s = 0, state_.has_untimed_travel = false;
    return true;
  }

  GcodeState state_;
  const GcodeDialect& dialect_;
  double chord_error_mm_, chord_count_ = 0;
  GcodeBlock block_;
  GcodeLayer layer_;
};

}  // namespace

GcodeSurvey survey_gcode(std::string_view text, bool has_fan_laser) {
  GcodeSurvey survey;
  const auto add_skipped = [&](std::string_view word) {
    if (survey.skipped_words.strings.size() < kMaxSkippedWords) survey.skipped_words.intern(word);
  };
  GcodeBlockReader reader(text, 0, has_fan_laser);
  for (GcodeBlock block; reader.read_block(block);) {
    survey.has_laser_switch |= block.has_m({30, 40, 1060});
    if (block.has_m({1060})) survey.max_power = kFullFanSpeed;
    if (!block.has_g({40})) {
      survey.has_extrusion |= block.has('E') && block.has_any("XY") && !block.has_g({920});
      survey.has_feed |= block.has('F');
      survey.max_power = std::fmax(survey.max_power, block.get('S'));
      for (const char& letter : std::string_view("ABCDHKLQTUVW")) {
        if (block.has(letter)) add_skipped({&letter, 1});
      }
      if (block.has('P') && (block.has_m({30, 40}) || block.has_g({10}))) add_skipped("P");
      if (block.has('O') && block.has_m({30, 40})) add_skipped("O");
    } else if (block.has('P')) {
      survey.max_dwell = std::max(survey.max_dwell, block.get('P'));
      survey.has_fractional_dwell |= block.get('P') != std::floor(block.get('P'));
    }
    for (const std::string_view word : block.skipped_words) add_skipped(word);
    if (block.has_m({20, 300})) break;
  }
  survey.end = reader.offset();
  return survey;
}

GcodeLayer interpret_gcode_layer(std::string_view text, std::size_t start, const GcodeState& state,
                                 const GcodeDialect& dialect, double chord_error_mm) {
  return Interpreter(state, dialect, chord_error_mm).run_layer(text, start);
}

}  // namespace meltpool::io
