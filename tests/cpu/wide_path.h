#pragma once

#include "cpu/paths.h"

namespace nibblas::cpu {

// The kernels at AVX-512's width and patch sizes, over plain loops, so that any processor tests that
// geometry.
extern const Path kWidePath;

}  // namespace nibblas::cpu
