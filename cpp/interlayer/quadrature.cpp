#include "interlayer/quadrature.hpp"

#include <algorithm>
#include <numbers>

namespace meltpool::interlayer {
namespace {

// The midpoint rule with `step` on the hyperbola scale * (1 + sin(i u - angle)), for ages from 1 / age_ratio to 1.
struct Contour {
  double age_ratio;
  int pole_count;
  double angle, step, scale;
};

// Each minimizes the largest error of exp(-z t), times sqrt(z t) clamped to [1, 5.5]. That is 0.04% to 0.27%.
constexpr Contour contours[]{{2, 4, 1.0278, .3824, 10.1664},  {10, 6, .9257, .5224, 5.2794},
                             {30, 8, .8701, .5548, 4.3365},   {200, 10, .776, .6949, 2.0837},
                             {1e3, 12, .7786, .7246, 1.8679}, {Quadrature::max_age_ratio, 16, .789, .6808, 2.1464}};

// A scan that is short compared with the wait needs only two poles, if they are fitted freely. The error is 0.12%.
constexpr double two_pole_age_ratio = 1.2;
constexpr PerPole two_poles{{{.92432, 1.02234}, {-1.20862, 3.11899}}};
constexpr PerPole two_weights_at_end{{{.20086, 1.80576}, {-.21426, -.33679}}};  // Times exp(pole).

std::vector<Float4> pack_pairs(const std::vector<std::complex<double>>& values, double scale) {
  std::vector<Float4> pairs(values.size() / 2);
  for (std::size_t i = 0; i < values.size(); ++i)
    pairs[i / 2][i % 2] = float(scale * values[i].real()), pairs[i / 2][i % 2 + 2] = float(scale * values[i].imag());
  return pairs;
}

}  // namespace

Quadrature::Quadrature(double deposit_end_s, double read_start_s, double read_end_s) : read_start_s_(read_start_s) {
  const double age_ratio = read_end_s / (read_start_s - deposit_end_s);
  const auto add_pole = [&](std::complex<double> pole, std::complex<double> weight) {
    poles_per_s_.push_back(pole / read_end_s), weights_per_s_.push_back(weight / read_end_s);
  };
  if (age_ratio <= two_pole_age_ratio) {
    for (const int i : {0, 1}) add_pole(two_poles[i], two_weights_at_end[i] * std::exp(-two_poles[i]));
  } else {
    const auto [_, pole_count, angle, step, scale] =
        *std::ranges::lower_bound(contours, std::end(contours) - 1, age_ratio, {}, &Contour::age_ratio);
    for (int i = 0; i < pole_count; ++i) {
      const std::complex<double> argument(-angle, (i + .5) * step);
      add_pole(scale * (1. + std::sin(argument)), scale * step / std::numbers::pi * std::cos(argument));
    }
  }
  state_exponentials_ = compute_exponentials(read_start_s);
}

Quadrature::Values Quadrature::compute_exponentials(double duration_s) const {
  Values exponentials = poles_per_s_;
  for (auto& value : exponentials) value = std::exp(value * duration_s);
  return exponentials;
}

// The response of a mode that does not decay. An error in it would accumulate over the layers, so it is divided out.
double Quadrature::compute_gain(const Values& deposit, const Values& reading) const {
  double gain = 0;
  for (std::size_t i = 0; i < poles_per_s_.size(); ++i)
    gain += (weights_per_s_[i] * deposit[i] * reading[i] / poles_per_s_[i]).real();
  return gain;
}

std::vector<Float4> Quadrature::compute_deposit_factors(double time_s) const {
  const Values exponentials = compute_exponentials(read_start_s_ - time_s);
  return pack_pairs(exponentials, 1 / compute_gain(exponentials, Values(exponentials.size(), 1)));
}

std::vector<Float4> Quadrature::make_read_factors(const Values& reading) const {
  Values factors(reading.size());
  for (std::size_t i = 0; i < factors.size(); ++i) factors[i] = std::conj(weights_per_s_[i] * reading[i]);
  const double start_gain = compute_gain(state_exponentials_, Values(reading.size(), 1));
  return pack_pairs(factors, start_gain / compute_gain(state_exponentials_, reading));
}

std::vector<Float4> Quadrature::compute_read_factors(double time_s) const {
  return make_read_factors(compute_exponentials(time_s - read_start_s_));
}

// Integration over time divides the transform by the pole.
std::vector<Float4> Quadrature::compute_mean_factors() const {
  Values inverses = poles_per_s_;
  for (auto& value : inverses) value = 1. / value;
  return make_read_factors(inverses);
}

}  // namespace meltpool::interlayer
