#pragma once

#include <algorithm>
#include <chrono>
#include <limits>

template <class T>
void keep(const T& value) {
  asm volatile("" : : "m"(value) : "memory");
}

/// The best of several timings, in seconds per call.
template <class Work>
double best_time(Work work, int calls) {
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < 9; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) work();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    best = std::min(best, took.count() / calls);
  }
  return best;
}
