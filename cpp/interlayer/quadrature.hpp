// Time integration by inverting the Laplace transform on a hyperbola (Weideman and Trefethen, Math. Comp. 76, 2007).
//
// A mode that decays at the rate z follows exp(-z t) = Re sum of weight exp(pole t) / (pole + z). Since exp(pole t) is
// a product of one factor for the time of a deposit and one for the time of a reading, one linear solve per pole gives
// the effect of every deposit at every later time.
#pragma once

#include <array>
#include <complex>
#include <vector>

#include "utils/float4.hpp"

namespace meltpool::interlayer {

// Poles are solved in pairs. The lanes of a Float4 are a pair's real parts, followed by its imaginary parts.
using PerPole = std::array<std::complex<double>, 2>;

// Times are measured from the start of the previous layer's scan, which is when the network's state is known.
class Quadrature {
 public:
  static constexpr double max_age_ratio = 1e4;

  // Heat is deposited until deposit_end_s, and read from read_start_s to read_end_s. The time between the two must be
  // at least read_end_s / max_age_ratio.
  Quadrature(double deposit_end_s, double read_start_s, double read_end_s);

  // Each of these returns one value per pair of poles. A deposit's factors multiply its heat. A reading's factors
  // multiply the solutions lane by lane, and the sum of all products is the temperature.
  std::vector<Float4> compute_deposit_factors(double time_s) const;
  std::vector<Float4> compute_read_factors(double time_s) const;
  std::vector<Float4> compute_mean_factors() const;  // Of the mean temperature until read_start_s.

  double read_start_s() const { return read_start_s_; }
  int pair_count() const { return int(poles_per_s_.size() / 2); }
  PerPole get_poles_per_s(int pair) const { return {poles_per_s_[2 * pair], poles_per_s_[2 * pair + 1]}; }

 private:
  using Values = std::vector<std::complex<double>>;

  Values compute_exponentials(double duration_s) const;
  std::vector<Float4> make_read_factors(const Values& reading) const;
  double compute_gain(const Values& deposit, const Values& reading) const;

  double read_start_s_;
  Values poles_per_s_, weights_per_s_;
  Values state_exponentials_;  // From time 0 to read_start_s_.
};

}  // namespace meltpool::interlayer
