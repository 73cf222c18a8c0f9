// The GEMM for a framework's bindings, where every microsecond of host time shows.
#pragma once

#include <functional>

#include "core/problem.h"

namespace nibblas {

// Gives workspace on the call's device. It is not asked for 0 bytes.
using Allocator = std::function<void*(std::size_t bytes)>;

// Plans once, where workspace_size() and gemm() each would, and takes the caller's word for the device.
void gemm_on(int device, const Problem& problem, const Options& options, const Allocator& allocate);

}  // namespace nibblas
