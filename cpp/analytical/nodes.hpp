// Interpolation and quadrature nodes, tabulated once for each order.
#pragma once

#include <utility>
#include <vector>

#include "analytical/accuracy.hpp"
#include "simd/kernels.hpp"

namespace meltpool::analytical {

inline constexpr int max_padded_order = (max_order + max_lanes - 1) / max_lanes * max_lanes;

// Nodes on [-2, 2], where products of distances between nodes stay near 1 and so within the range of float32.
struct ChebyshevTable {
  int order;
  std::array<float, max_padded_order> node, barycentric_weight;
  // [node][k], with rows padded to max_padded_order: converts values at the nodes into series coefficients.
  std::vector<float> to_series;
};

// Nodes on [0, 1], with weights that sum to 1.
struct GaussLegendreRule {
  std::array<double, max_order> node, weight;
};

inline ChebyshevTable make_chebyshev_table(int order) {
  ChebyshevTable table{order, {}, {}, std::vector<float>(order * max_padded_order)};
  const auto compute_root = [&](int i) { return -std::cos(pi * (i + .5) / order); };
  for (int i = 0; i < order; ++i) table.node[i] = float(2 * compute_root(i));
  for (int i = 0; i < order; ++i) {
    double product = 1;
    for (int j = 0; j < order; ++j)
      if (j != i) product *= double(table.node[i]) - table.node[j];
    table.barycentric_weight[i] = float(1 / product);
    const double x = compute_root(i);
    double value = 1, previous = x;  // T[k](x) and T[k - 1](x)
    for (int k = 0; k < order; ++k) {
      table.to_series[i * max_padded_order + k] = float(value * (k ? 2 : 1) / order);
      previous = std::exchange(value, 2 * x * value - previous);
    }
  }
  return table;
}

// Finds the roots of the Legendre polynomial by Newton's method.
inline GaussLegendreRule make_gauss_legendre_rule(int order) {
  GaussLegendreRule rule{};
  for (int i = 0; i < order; ++i) {
    double x = -std::cos(pi * (i + .75) / (order + .5)), slope = 1;
    for (int iteration = 0; iteration < 5; ++iteration) {
      double value = 1, previous = 0;
      for (int n = 1; n <= order; ++n)
        previous = std::exchange(value, ((2 * n - 1) * x * value - (n - 1) * previous) / n);
      slope = order * (x * value - previous) / (x * x - 1);
      x -= value / slope;
    }
    rule.node[i] = (x + 1) / 2;
    rule.weight[i] = 1 / ((1 - x * x) * slope * slope);
  }
  return rule;
}

template <class Table>
std::array<Table, max_order> tabulate_orders(Table (*make)(int)) {
  std::array<Table, max_order> tables;
  for (int order = 1; order <= max_order; ++order) tables[order - 1] = make(order);
  return tables;
}

inline const auto chebyshev_tables = tabulate_orders(make_chebyshev_table);
inline const auto gauss_legendre_rules = tabulate_orders(make_gauss_legendre_rule);

inline const ChebyshevTable& get_chebyshev_table(int order) { return chebyshev_tables[order - 1]; }
inline const GaussLegendreRule& get_gauss_legendre_rule(int order) { return gauss_legendre_rules[order - 1]; }

}  // namespace meltpool::analytical
