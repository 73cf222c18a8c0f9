// The little of nibblas that race.py calls, with C linkage for ctypes. Matrices are dense, and floats are
// bf16. Each function returns 0, or 1 with the cause in shim_last_error().
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>

#include "nibblas/nibblas.h"

using namespace nibblas;

// race.py mirrors both structs, field for field.
struct Weights {
  std::uint8_t* codes;
  std::uint8_t* scales;
  float* global_scale;
  std::int64_t n, k;

  [[nodiscard]] Fp4View view() const { return {codes, scales, n, k, {.address = global_scale}}; }
};

struct Problem {
  Weights b;
  const void* a;
  void* d;
  std::int64_t m;

  [[nodiscard]] MatrixView a_view() const { return {a, DType::bf16, m, b.k}; }
  [[nodiscard]] MutableMatrixView d_view() const { return {d, DType::bf16, m, b.n}; }
};

namespace {

thread_local std::string last_error;

int guarded(const auto& work) {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    last_error = error.what();
    return 1;
  }
}

}  // namespace

extern "C" {

NIBBLAS_API const char* shim_last_error() { return last_error.c_str(); }

NIBBLAS_API int shim_quantize(const void* x, const Weights* out, Stream stream) {
  return guarded([&] {
    const MatrixView floats{x, DType::bf16, out->n, out->k};
    measure_global_scale(floats, out->global_scale, stream);
    quantize(floats, {.address = out->global_scale}, {out->codes, out->scales, out->n, out->k}, stream);
  });
}

NIBBLAS_API int shim_unswizzle(const Weights* b, std::uint8_t* row_major, Stream stream) {
  return guarded([&] { unswizzle_scales(b->scales, b->n, b->k, row_major, stream); });
}

NIBBLAS_API int shim_workspace_size(const Problem* p, std::size_t* bytes) {
  return guarded([&] { *bytes = workspace_size(p->a_view(), p->b.view(), p->d_view()); });
}

NIBBLAS_API int shim_gemm(const Problem* p, void* workspace, std::size_t bytes, Stream stream) {
  return guarded([&] {
    gemm(p->a_view(), p->b.view(), p->d_view(), {},
         {.stream = stream, .workspace = workspace, .workspace_bytes = bytes});
  });
}

}  // extern "C"
