#include "analytical/grid.hpp"

namespace meltpool::analytical {
namespace {

constexpr int max_matrix_size = max_order * max_padded_order;

std::array<int, grid_axis_count> choose_orders(const Box& box, double age_s, const Accuracy& accuracy) {
  const double precision = accuracy.compute_precision(age_s);
  std::array<int, grid_axis_count> orders;
  for (int axis = 0; axis < grid_axis_count; ++axis) {
    const double extent = box.extent(axis);
    orders[axis] = extent == 0         ? 1
                   : axis == time_axis ? Accuracy::choose_time_order(extent, age_s, precision)
                                       : accuracy.choose_space_order(extent, age_s, precision);
  }
  return orders;
}

// A thread-local buffer for intermediate products. Buffers that are in use at the same time have different slots.
template <int slot>
float* get_workspace(int size) {
  thread_local std::vector<float> buffer;
  if (std::ssize(buffer) < size) buffer.resize(size);
  return buffer.data();
}

// output[columns][output_stride] = input[rows][input_stride], with zeros in the padding.
void transpose_matrix(const float* input, int rows, int columns, int input_stride, int output_stride, float* output) {
  for (int j = 0; j < columns; ++j)
    for (int i = 0; i < output_stride; ++i) output[j * output_stride + i] = i < rows ? input[i * input_stride + j] : 0;
}

}  // namespace

void Grid::AxisNodes::evaluate_basis(double origin, const float* offset, int count, float* basis) const {
  const float inverse_scale = table->order > 1 ? float(1 / scale) : 0, shift = float(origin - center) * inverse_scale;
  float u[max_batch_size];
  for (int j = 0; j < count; ++j) u[j] = std::clamp(offset[j] * inverse_scale + shift, -2.f, 2.f);
  kernels().evaluate_lagrange_basis(table->node.data(), table->barycentric_weight.data(), table->order, u, count,
                                    basis);
}

std::array<float, max_padded_order> Grid::AxisNodes::compute_offsets(double origin) const {
  std::array<float, max_padded_order> offsets;
  for (int i = 0; i < max_padded_order; ++i) offsets[i] = float(center - origin) + float(scale) * table->node[i];
  return offsets;
}

Grid::Grid(const Box& box, double age_s, const Accuracy& accuracy) : age_s_(age_s) {
  const auto orders = choose_orders(box, age_s, accuracy);
  for (int axis = 0; axis < grid_axis_count; ++axis)
    axes_[axis] = {box.center(axis), box.extent(axis) / 4, &get_chebyshev_table(orders[axis])};
  row_size_ = pad_to_lanes(order(y_axis));
  values_.resize(order(time_axis) * order(depth_axis) * plane_size());
}

void Grid::add_sources(std::span<const HeatSource* const> sources, Medium medium, const Accuracy& accuracy) {
  constexpr int capacity = 128;
  float t[capacity] = {}, x[capacity] = {}, y[capacity] = {}, energy_j[capacity] = {};
  int count = 0;
  const double precision = accuracy.compute_precision(age_s_);
  for (const HeatSource* source : sources) {
    // Gauss quadrature on n nodes is as exact as interpolation on 2 n; a power ramp adds one degree.
    const int degree = std::max(accuracy.choose_space_order(source->length_mm(), age_s_, precision),
                                Accuracy::choose_time_order(source->duration_s(), age_s_, precision));
    const int node_count = (degree + 2 + (source->start_power_w != source->end_power_w)) / 2;
    if (count + node_count > capacity) add_pulses(t, x, y, energy_j, count), count = 0;
    const GaussLegendreRule& rule = get_gauss_legendre_rule(node_count);
    const double age_offset_s = medium.age_offset_s(source->sigma_mm);
    for (int i = 0; i < node_count; ++i, ++count) {
      const double fraction = rule.node[i];
      t[count] = float(source->time_s(fraction) - age_offset_s - axes_[time_axis].center);
      x[count] = float(source->x_mm(fraction) - axes_[x_axis].center);
      y[count] = float(source->y_mm(fraction) - axes_[y_axis].center);
      energy_j[count] = float(source->power_w(fraction) * source->duration_s() * rule.weight[i]);
    }
  }
  if (count) add_pulses(t, x, y, energy_j, count);
}

void Grid::add_pulses(const float* t, const float* x, const float* y, const float* energy_j, int count) {
  const int stride = pad_to_lanes(count), rows = order(time_axis) * order(x_axis);
  float* const t_basis = get_workspace<0>((3 * max_order + row_size_ + rows) * stride);
  float *const x_basis = t_basis + max_order * stride, *const y_basis = x_basis + max_order * stride;
  float *const y_rows = y_basis + max_order * stride, *const weights = y_rows + row_size_ * stride;
  axes_[time_axis].evaluate_basis(axes_[time_axis].center, t, stride, t_basis);
  axes_[x_axis].evaluate_basis(axes_[x_axis].center, x, stride, x_basis);
  axes_[y_axis].evaluate_basis(axes_[y_axis].center, y, stride, y_basis);
  transpose_matrix(y_basis, order(y_axis), count, stride, row_size_, y_rows);
  for (int t_node = 0, row = 0; t_node < order(time_axis); ++t_node)
    for (int x_node = 0; x_node < order(x_axis); ++x_node, ++row)
      for (int i = 0; i < stride; ++i)
        weights[row * stride + i] = energy_j[i] * t_basis[t_node * stride + i] * x_basis[x_node * stride + i];
  kernels().multiply_matrices({weights, stride, 1}, y_rows, rows, count, row_size_, 1, true, values_.data());
}

// The downward pass interpolates the parent at the child's nodes; the upward pass applies the transpose.
void Grid::add_resampled(const Grid& other, bool is_child) {
  const Grid &parent = is_child ? *this : other, &child = is_child ? other : *this;
  int max_size = row_size_;
  for (int axis = 0; axis < y_axis; ++axis) max_size *= std::max(order(axis), other.order(axis));
  float *input = get_workspace<0>(max_size), *output = get_workspace<1>(max_size);

  int outer = other.order(time_axis) * other.order(depth_axis) * other.order(x_axis), inner = row_size_;
  for (int axis = y_axis; axis >= 0; --axis) {
    const int new_order = order(axis), old_order = other.order(axis), stride = pad_to_lanes(child.order(axis));
    float weights[max_matrix_size], transposed[max_matrix_size];  // weights[parent's node][child's node]
    const double center = child.axes_[axis].center;
    parent.axes_[axis].evaluate_basis(center, child.axes_[axis].compute_offsets(center).data(), stride, weights);
    if (axis == y_axis) {
      if (is_child) transpose_matrix(weights, new_order, old_order, stride, row_size_, transposed);
      kernels().multiply_matrices({other.values_.data(), other.row_size_, 1}, is_child ? transposed : weights, outer,
                                  old_order, row_size_, 1, false, input);
      continue;
    }
    if (axis == depth_axis && new_order == 1 && old_order == 1) continue;
    const StridedMatrix matrix = is_child ? StridedMatrix{weights, stride, 1} : StridedMatrix{weights, 1, stride};
    outer /= old_order;
    float* const result = axis == time_axis ? values_.data() : output;
    for (int i = 0; i < outer; ++i)
      kernels().multiply_matrices(matrix, input + i * old_order * inner, new_order, old_order, inner, 1,
                                  axis == time_axis, result + i * new_order * inner);
    inner *= new_order;
    std::swap(input, output);
  }
}

// A pulse of one joule gives 2 a / k * (4 pi a age)^-1.5 * exp(-(dx^2 + dy^2 + depth^2) / (4 a age)).
void Grid::add_translation(const Grid& sources, Medium medium) {
  const Kernels& simd = kernels();
  const double a = medium.diffusivity_mm2_s, gain = 2 * a / medium.conductivity_w_mmk / std::pow(pi, 1.5);
  const int x_stride = pad_to_lanes(order(x_axis)), source_rows = sources.order(x_axis);
  alignas(64) float distance2[2 * max_matrix_size], x_factors[2 * max_matrix_size], partial[max_matrix_size];
  int count = 0;  // distance2[source node][probe node] along x, followed by the same along y.
  for (int axis : {x_axis, y_axis}) {
    const double origin = axes_[axis].center;
    const auto from = sources.axes_[axis].compute_offsets(origin), to = axes_[axis].compute_offsets(origin);
    for (int i = 0, stride = pad_to_lanes(order(axis)); i < sources.order(axis); ++i, count += stride)
      for (int j = 0; j < stride; ++j) distance2[count + j] = (to[j] - from[i]) * (to[j] - from[i]);
  }
  const float* const y_factors = x_factors + source_rows * x_stride;
  for (int t_node = 0; t_node < order(time_axis); ++t_node)
    for (int source_node = 0; source_node < sources.order(time_axis); ++source_node) {
      const double age_s = axes_[time_axis].position(t_node) - sources.axes_[time_axis].position(source_node);
      const double rate = 1 / (4 * a * age_s);
      const StridedMatrix energy_j{&sources.values_[source_node * sources.plane_size()], sources.row_size_, 1};
      simd.evaluate_gaussians(distance2, count, float(rate), x_factors);
      simd.multiply_matrices(energy_j, y_factors, source_rows, sources.order(y_axis), row_size_,
                             float(gain * rate * std::sqrt(rate)), false, partial);
      for (int depth_node = 0; depth_node < order(depth_axis); ++depth_node) {
        const double depth = axes_[depth_axis].position(depth_node);
        simd.multiply_matrices({x_factors, 1, x_stride}, partial, order(x_axis), source_rows, row_size_,
                               depth == 0 ? 1 : float(std::exp(-rate * depth * depth)), true,
                               &values_[(t_node * order(depth_axis) + depth_node) * plane_size()]);
      }
    }
}

void Grid::interpolate_rise(const Coordinates& origin, const Targets& targets, const float* depth, float* rise) const {
  const int count = targets.count;
  const std::array<const float*, grid_axis_count> offsets{targets.t, depth, targets.x, targets.y};
  int rows = order(time_axis) * order(depth_axis) * order(x_axis);
  float *const basis = get_workspace<0>(max_order * count), *const partial = get_workspace<1>(rows * count);
  axes_[y_axis].evaluate_basis(origin[y_axis], targets.y, count, basis);
  kernels().multiply_matrices({values_.data(), row_size_, 1}, basis, rows, order(y_axis), count, 1, false, partial);
  for (int axis : {x_axis, depth_axis, time_axis}) {
    if (order(axis) == 1) continue;
    axes_[axis].evaluate_basis(origin[axis], offsets[axis], count, basis);
    rows /= order(axis);
    kernels().contract_axis(basis, rows, order(axis), count, partial);
  }
  for (int i = 0; i < count; ++i) rise[i] += partial[i];
}

double Grid::estimate_translation_cycles(const Box& sources, const Box& probes, double age_s,
                                         const Accuracy& accuracy) {
  const auto from = choose_orders(sources, age_s, accuracy), to = choose_orders(probes, age_s, accuracy);
  const int x_vectors = (to[x_axis] + 7) / 8, y_vectors = (to[y_axis] + 7) / 8;
  const double gaussian_count = from[x_axis] * x_vectors + from[y_axis] * y_vectors;
  const double product_count = from[x_axis] * (from[y_axis] + to[x_axis] * to[depth_axis]) * y_vectors;
  return from[time_axis] * to[time_axis] * (150 + 6 * gaussian_count + .7 * product_count);
}

}  // namespace meltpool::analytical
