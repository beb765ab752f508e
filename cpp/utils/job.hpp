// Threads, progress and cancellation for one call into the core.
#pragma once

#include <atomic>
#include <cstddef>
#include <exception>

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

namespace meltpool {

struct Job {
  int thread_count = 1;
  std::atomic<bool> is_canceled{false};  // Set by the caller; loops detect it and throw JobCanceled.
  std::atomic<double> progress{0};       // The completed fraction of the work, set by the loops that know it.
};

struct JobCanceled : std::exception {};

// The tails of Gaussians underflow, and subnormal arithmetic is a hundred times slower on some processors.
class FlushSubnormals {
#if defined(__SSE__)
 public:
  FlushSubnormals() { _mm_setcsr(saved_csr_ | 0x8040); }
  ~FlushSubnormals() { _mm_setcsr(saved_csr_); }

 private:
  unsigned saved_csr_ = _mm_getcsr();
#endif
};

// A chunk_size that gives each thread the same contiguous range in every call, so that its data stays in its cache.
// It is intended for small tasks, so up to max_serial_count of them run without waking the other threads.
inline constexpr int static_schedule = 0, max_serial_count = 64;

// Calls body(i) for i in [first, end), assigning chunk_size indices to a thread at a time.
void parallel_for(Job& job, std::ptrdiff_t first, std::ptrdiff_t end, int chunk_size, const auto& body) {
  std::exception_ptr failure;
  const auto call_guarded = [&](std::ptrdiff_t i) {
    if (job.is_canceled.load(std::memory_order_relaxed)) return;
    try {
      body(i);
    } catch (...) {
      if (!job.is_canceled.exchange(true)) failure = std::current_exception();
    }
  };
  if (job.thread_count == 1 || end - first <= (chunk_size == static_schedule ? max_serial_count : chunk_size)) {
    [[maybe_unused]] const FlushSubnormals flush;
    for (std::ptrdiff_t i = first; i < end; ++i) call_guarded(i);
  } else {
#pragma omp parallel num_threads(job.thread_count)
    {
      [[maybe_unused]] const FlushSubnormals flush;
      if (chunk_size == static_schedule) {
#pragma omp for schedule(static) nowait
        for (std::ptrdiff_t i = first; i < end; ++i) call_guarded(i);
      } else {
#pragma omp for schedule(dynamic, chunk_size) nowait
        for (std::ptrdiff_t i = first; i < end; ++i) call_guarded(i);
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
  if (job.is_canceled) throw JobCanceled();
}

}  // namespace meltpool
