// Builds a path's kernels from its vector layer.
//
// A path's file is compiled for instructions that the processor may lack, so it must emit no function that
// the linker could choose for another file. Its layer is in an unnamed namespace, and every entry point is
// flattened. Clang flattens one level only, so large helpers below that are `always_inline`.
#pragma once

#include "cpu/simd/float_math.h"
#include "cpu/simd/integer_math.h"
#include "cpu/simd/streamed.h"
#include "cpu/simd/tiled.h"

namespace nibblas::cpu {

template <class Math>
inline constexpr Kernels kKernels{.patch_rows = Math::kPatch.rows,
                                  .tile_scratch_bytes = Tiled<Math>::scratch_bytes,
                                  .multiply_tile = Tiled<Math>::multiply,
                                  .packed_a_bytes = Streamed<Math>::packed_a_bytes,
                                  .pack_a = Streamed<Math>::pack_a,
                                  .stream = Streamed<Math>::multiply};

}  // namespace nibblas::cpu
