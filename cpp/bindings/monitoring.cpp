#include <algorithm>
#include <limits>
#include <vector>

#include "bindings/bindings.hpp"
#include "monitoring/mutual_information.hpp"
#include "monitoring/regions.hpp"

namespace meltpool::bindings {
namespace {

using monitoring::BrightRegion, monitoring::InformationEstimate, monitoring::TrackRanges;

constexpr int max_sample_count = 1 << 27;

template <class T>
py::array find_largest_regions(const py::array_t<T, py::array::c_style>& frames, double threshold, double full_scale,
                               int thread_count) {
  if (frames.ndim() != 3 || frames.shape(1) * frames.shape(2) > max_sample_count)
    throw py::value_error("invalid frame shape");
  const auto to_level = [](double value) { return T(std::clamp<double>(value, 0, std::numeric_limits<T>::max())); };
  const monitoring::FrameStack<T> stack{.levels = frames.data(),
                                        .frame_count = frames.shape(0),
                                        .row_count = int(frames.shape(1)),
                                        .column_count = int(frames.shape(2)),
                                        .threshold = to_level(threshold),
                                        .full_scale = to_level(full_scale)};
  std::vector<BrightRegion> regions(stack.frame_count);
  const bool is_short = thread_count == 1 || frames.size() < 2'000'000;
  run_job(thread_count, is_short, [&](Job& job) { monitoring::find_largest_regions(stack, job, regions.data()); });
  return move_to_array(std::move(regions));
}

void check_value_range(const auto& array, int min, int max) {
  if (!std::ranges::all_of(as_span(array), [&](int value) { return min <= value && value <= max; }))
    throw py::value_error("a value is out of range");
}

// Checks that each row of `inputs` and `outputs` is a series as long as all tracks together.
template <class T>
TrackRanges make_track_ranges(const Array<int>& starts, const Array<T>& inputs, const Array<T>& outputs) {
  const TrackRanges tracks{as_span(starts)};
  check_value_range(starts, 0, max_sample_count);
  if (starts.size() < 2 || !std::ranges::is_sorted(tracks.starts) || inputs.ndim() != 2 || outputs.ndim() != 2 ||
      inputs.shape(1) != tracks.sample_count() || outputs.shape(1) != tracks.sample_count())
    throw py::value_error("the series do not match the track starts");
  return tracks;
}

py::array estimate_information(const Array<int>& inputs, const Array<int>& outputs, const Array<int>& track_starts,
                               const Array<int>& lags, int neighbor_count, const Array<int>& strides,
                               int thread_count) {
  const TrackRanges tracks = make_track_ranges(track_starts, inputs, outputs);
  check_value_range(inputs, -1, tracks.sample_count() - 1), check_value_range(outputs, -1, tracks.sample_count() - 1);
  check_value_range(strides, 0, max_sample_count), check_value_range(lags, -max_sample_count, max_sample_count);
  if (neighbor_count < 1 || neighbor_count > monitoring::max_neighbor_count)
    throw py::value_error("invalid neighbor_count");
  const auto output_count = outputs.shape(0), lag_count = lags.size();
  const int* const stride = get_checked_data(strides, inputs.shape(0) * output_count);
  py::array_t<InformationEstimate> result({inputs.shape(0), output_count, lag_count});
  InformationEstimate* const estimates = result.mutable_data();
  const auto cell_count = result.size();
  run_job(thread_count, cell_count * tracks.sample_count() < 20'000, [&](Job& job) {
    parallel_for(job, 0, cell_count, 1, [&](std::ptrdiff_t cell) {
      const auto pair = cell / lag_count;
      const int *x = inputs.data(pair / output_count), *y = outputs.data(pair % output_count);
      const int lag = lags.data()[cell % lag_count];
      estimates[cell] = monitoring::estimate_information(x, y, tracks, lag, neighbor_count, stride[pair]);
    });
  });
  return result;
}

py::array compute_shifted_dependence(const Array<std::uint8_t>& inputs, const Array<std::uint8_t>& outputs,
                                     const Array<int>& track_starts, const Array<int>& lags,
                                     const Array<int>& block_starts, const Array<int>& shifts, bool is_mirrored,
                                     int thread_count) {
  const TrackRanges tracks = make_track_ranges(track_starts, inputs, outputs);
  const TrackRanges blocks = make_track_ranges(block_starts, inputs, outputs);
  check_value_range(inputs, 0, monitoring::missing_bin), check_value_range(outputs, 0, monitoring::missing_bin);
  check_value_range(lags, -max_sample_count, max_sample_count);
  const auto draw_count = shifts.shape(0), input_count = inputs.shape(0), lag_count = lags.size();
  const auto cell_count = outputs.shape(0) * lag_count;
  const int* const shift = get_checked_data(shifts, draw_count * blocks.count());
  for (std::ptrdiff_t i = 0; i < shifts.size(); ++i) {
    const int period = (1 + is_mirrored) * blocks.length(i % blocks.count());
    if (shift[i] < 0 || shift[i] >= period) throw py::value_error("a shift exceeds its block");
  }
  Array<double> result({draw_count, input_count, outputs.shape(0), lag_count});
  double* const dependence = result.mutable_data();
  run_job(thread_count, result.size() * tracks.sample_count() < 2'000'000, [&](Job& job) {
    parallel_for(job, 0, draw_count * input_count, 1, [&](std::ptrdiff_t task) {
      const int* const draw = shift + task / input_count * blocks.count();
      const auto x = shift_series(inputs.data(task % input_count), blocks, draw, is_mirrored);
      for (std::ptrdiff_t cell = 0; cell < cell_count && !job.is_canceled; ++cell) {
        const std::uint8_t* const y = outputs.data(cell / lag_count);
        dependence[task * cell_count + cell] = compute_dependence(x.data(), y, tracks, lags.data()[cell % lag_count]);
      }
    });
  });
  return result;
}

}  // namespace

void bind_monitoring(py::module_ module) {
  using namespace py::literals;
  PYBIND11_NUMPY_DTYPE(monitoring::PolygonSize, area, perimeter, hull_area);
  PYBIND11_NUMPY_DTYPE(BrightRegion, pixel_count, x, y, xx, xy, yy, outline, saturated_count, max_level, touches_edge);
  PYBIND11_NUMPY_DTYPE(InformationEstimate, information_nat, pair_count);
  const auto define_overload = [&](auto function) {
    module.def("find_largest_regions", function, "frames"_a, "threshold"_a, "full_scale"_a, "thread_count"_a);
  };
  define_overload(find_largest_regions<std::uint8_t>);
  define_overload(find_largest_regions<std::uint16_t>);
  define_overload(find_largest_regions<float>);
  module.def("estimate_information", estimate_information, "inputs"_a, "outputs"_a, "track_starts"_a, "lags"_a,
             "neighbor_count"_a, "strides"_a, "thread_count"_a);
  module.def("compute_shifted_dependence", compute_shifted_dependence, "inputs"_a, "outputs"_a, "track_starts"_a,
             "lags"_a, "block_starts"_a, "shifts"_a, "is_mirrored"_a, "thread_count"_a);
}

}  // namespace meltpool::bindings
