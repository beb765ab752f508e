#pragma once

#include <cstddef>

namespace meltpool {

// A view of one value per row or, with a stride of 0, of one value for all rows.
template <class T>
struct BroadcastColumn {
  const T* values;
  std::ptrdiff_t stride;

  T operator[](std::ptrdiff_t row) const { return values[row * stride]; }
};

}  // namespace meltpool
