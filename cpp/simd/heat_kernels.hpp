// The temperature rise from straight sources and from pulses, on a half-space with constant properties.
//
// A source moves at speed v. A target is at distance R from the source's extrapolated position, and w is the component
// of R along the direction of travel. With rho = R / sqrt(4 a age) and b = v age / sqrt(4 a age) at each end,
//
//   rise = q / (4 pi k R) * [F+(start) - F+(end)],
//   F+- = exp(-v (w + R) / 2a) (erfc(rho - b) +- exp(v R / a) erfc(rho + b)),
//
// and the same integral weighted by age, which a power ramp needs, is q / (4 pi k v) * [F-(start) - F-(end)].
// In this form F overflows. With d the distance to that end and G = exp(-d^2 / (4 a age)),
//
//   F+- = G (sign(rho - b) erfcx(|rho - b|) +- erfcx(rho + b)) + [rho < b] 2 exp(-v (w + R) / 2a).
#pragma once

#include "simd/kernels.hpp"
#include "simd/vector.hpp"

namespace meltpool {
namespace {

struct EndTerms {
  Floats plus, minus;    // The parts of F+ and F- that contain G.
  Ints has_steady_term;  // Whether F includes the steady term.
};

// R = 0 is a removable singularity that real paths reach. For small rho, erfcx(b +- rho) is a Taylor series about b,
// with derivatives y[n+1] = 2 b y[n] + 2 n y[n-1]. Continued past rho = b, it always includes the steady term.
inline void expand_near_axis(Floats rho, Floats b, Floats gaussian, EndTerms& terms) {
  const Ints is_near_axis = rho < .2f;
  b = min(b, broadcast(8));  // G is negligible beyond 8, and the recurrence would overflow.
  Floats y[8] = {erfcx(b)};
  y[1] = 2 * b * y[0] - 1.12837917f;
  for (int n = 1; n < 7; ++n) y[n + 1] = 2 * (b * y[n] + float(n) * y[n - 1]);
  const Floats rho2 = rho * rho;
  const Floats odd = y[1] + rho2 * (y[3] * (1.f / 6) + rho2 * (y[5] * (1.f / 120) + rho2 * y[7] * (1.f / 5040)));
  const Floats even = y[0] + rho2 * (y[2] * .5f + rho2 * (y[4] * (1.f / 24) + rho2 * y[6] * (1.f / 720)));
  terms.plus = is_near_axis ? 2 * gaussian * rho * odd : terms.plus;
  terms.minus = is_near_axis ? -2 * gaussian * even : terms.minus;
  terms.has_steady_term |= is_near_axis;
}

template <bool is_truncated, bool has_ramp>
[[gnu::flatten]] void add_pair(const PairSource source, const Targets targets, float diffusivity, float* rise) {
  const float four_a = 4 * diffusivity;
  const float decay = -log2_e * source.speed / (2 * diffusivity);
  for (int i = 0; i < targets.count; i += lanes) {
    const Floats dx = load(targets.x + i) - source.x, dy = load(targets.y + i) - source.y, t = load(targets.t + i);
    const Floats lateral = dy * source.direction_x - dx * source.direction_y,
                 radial2 = lateral * lateral + (load(targets.depth2 + i) + 1e-14f);
    const Floats stop_s =
        is_truncated ? max(min(load(targets.history_end + i), broadcast(source.end_s)), broadcast(source.start_s))
                     : broadcast(source.end_s);
    const Floats along = dx * source.direction_x + dy * source.direction_y;
    const Floats along_end = is_truncated ? along + source.speed * (source.end_s - stop_s) : along;
    const Floats age_start = max(t - source.start_s + source.age_offset_s, broadcast(1e-15f));
    const Floats age_end = max(t - stop_s + source.age_offset_s, broadcast(1e-15f));

    const Floats w = along_end - source.speed * age_end, r = sqrt(w * w + radial2), r_plus_abs_w = r + abs(w);
    const Floats w_plus_r = w < 0 ? radial2 / r_plus_abs_w : r_plus_abs_w;  // Avoids cancellation behind the source.

    const auto compute_end_terms = [&](Floats offset, Floats age) {
      const Floats distance2 = offset * offset + radial2, diffusion2 = four_a * age;
      EndTerms terms{{}, {}, w_plus_r < offset};  // R - v age = w_plus_r - offset
      if (!is_any_below(distance2, source.cutoff * diffusion2)) return terms;
      const Floats scale = 1 / sqrt(diffusion2), gaussian = exp2(distance2 * (scale * scale) * -log2_e);
      const Floats rho = r * scale, b = source.speed * age * scale;
      const Floats lower = erfcx(abs(w_plus_r - offset) * scale), upper = erfcx(rho + b);
      const Floats signed_lower = terms.has_steady_term ? -lower : lower;
      terms.plus = gaussian * (signed_lower + upper);
      terms.minus = gaussian * (signed_lower - upper);
      if (is_any_below(rho, broadcast(.2f))) [[unlikely]]
        expand_near_axis(rho, b, gaussian, terms);
      return terms;
    };
    const EndTerms start = compute_end_terms(along + source.length, age_start),
                   end = compute_end_terms(along_end, age_end);
    const Floats inverse_r = 1 / r;
    const Floats steady =
        exp2(decay * w_plus_r) * __builtin_convertvector(2 * (end.has_steady_term - start.has_steady_term), Floats);

    const Floats unweighted = (steady + (start.plus - end.plus)) * inverse_r;
    Floats sum = source.gain * unweighted;
    if constexpr (has_ramp) {
      const Floats age_weighted = (steady + (start.minus - end.minus)) / source.speed;
      sum += source.gain_rate * (age_weighted - (t - source.end_s + source.age_offset_s) * unweighted);
    }
    if constexpr (is_truncated) sum = stop_s > source.start_s ? sum : Floats{};
    store(rise + i, load(rise + i) + sum);
  }
}

void add_pairs(const PairSource* pairs, int count, const Targets& targets, float diffusivity, float* rise) {
  for (const PairSource* pair = pairs; pair < pairs + count; ++pair) {
    const auto add_function = pair->gain_rate != 0
                                  ? (pair->is_truncated ? add_pair<true, true> : add_pair<false, true>)
                                  : (pair->is_truncated ? add_pair<true, false> : add_pair<false, false>);
    add_function(*pair, targets, diffusivity, rise);
  }
}

void add_pulses(const Pulse* pulses, int count, const Targets& targets, float diffusivity, float* rise) {
  for (int i = 0; i < targets.count; i += lanes) {
    const Floats x = load(targets.x + i), y = load(targets.y + i), t = load(targets.t + i);
    const Floats depth2 = load(targets.depth2 + i);
    Floats sum = {};
    for (const Pulse* pulse = pulses; pulse < pulses + count; ++pulse) {
      const Floats dx = x - pulse->x, dy = y - pulse->y, rate = (.25f / diffusivity) / (t - pulse->t);
      sum += exp2((dx * dx + (dy * dy + depth2)) * -log2_e * rate) * (sqrt(rate) * (rate * pulse->gain));
    }
    store(rise + i, load(rise + i) + sum);
  }
}

}  // namespace
}  // namespace meltpool
