// Sharing a loop among threads.
#pragma once

#include <thread>
#include <vector>

#include "heptrkx.h"

// Calls body(begin, end), each time on a thread of its own, on runs that cover [0, count).
template <class Body>
void in_threads(int64_t count, int64_t threads, Body body) {
  std::vector<std::thread> helpers;
  for (int64_t i = 1; i < threads; ++i)
    helpers.emplace_back(body, count * i / threads, count * (i + 1) / threads);
  body(0, count / threads);
  for (std::thread& helper : helpers) helper.join();
}
