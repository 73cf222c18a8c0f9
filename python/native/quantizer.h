#pragma once

#include <array>

#include "python/native/call.h"

namespace nibblas::python {

// Quantizes the first tensor of a call, into memory that the caller finds.
class Quantizer {
 public:
  // It measures a `global_scale` that is None. One for each group goes into `groups`, which must outlive it.
  Quantizer(Call& call, nb::handle global_scale, Groups& groups);

  [[nodiscard]] int64_t codes_bytes() const { return x_.rows * x_.cols / 2; }
  [[nodiscard]] std::array<int64_t, 2> scales_shape() const;

  // Gives what run() will make. `measured` goes unused if the global scale was given.
  Fp4View set_output(uint8_t* codes, uint8_t* scales, float* measured);
  void run(gpu::Queue queue) const;

 private:
  MatrixView x_;
  const Groups& groups_;
  bool measures_;
  Multiplier global_scale_;
  float* measured_ = nullptr;
  MutableFp4View out_;
};

}  // namespace nibblas::python
