// The CPU back end beside OpenBLAS.
#pragma once

#include <string>

#include "bench/results.h"

namespace nibblas::bench {

struct CpuSettings {
  std::string config;    // Empty for the fastest.
  int threads = 0;       // For both sides. 0 is OpenMP's default.
  std::string openblas;  // A library to load in place of the system's.
  bool check = true;
};

std::string cpu_name();

// Throws if a checked output is wrong.
Race race_on_cpu(Shape shape, Mode mode, const CpuSettings& settings);

}  // namespace nibblas::bench
