// OpenBLAS, loaded at run time so that nothing links against it.
#pragma once

#include <string>

#include "bench/results.h"

namespace nibblas::bench {

class OpenBlas {
 public:
  // An empty path is the system's library. It stays loaded, as its threads outlive any call.
  OpenBlas(const std::string& path, int threads);

  [[nodiscard]] bool loaded() const { return sgemm_ != nullptr; }
  // Its version and kernel, or why it could not be loaded.
  [[nodiscard]] const std::string& detail() const { return detail_; }

  // D = A * B^T on dense matrices: sgemv at M = 1, otherwise sgemm.
  void multiply(Shape shape, const float* a, const float* b, float* d) const;

 private:
  template <class Int>
  void multiply_with(Shape shape, const float* a, const float* b, float* d) const;

  void* sgemm_ = nullptr;
  void* sgemv_ = nullptr;
  bool wide_integers_ = false;
  std::string detail_;
};

}  // namespace nibblas::bench
