#pragma once

#include <array>

#include "python/native/call.h"

namespace nibblas::python {

// Quantizes the first tensor of a call, into memory that the caller finds.
class Quantizer {
 public:
  // It measures a `global_scale` that is None. One for each group goes into `groups`, which must outlive it.
  Quantizer(Call& call, const MatrixView& x, nb::handle global_scale, Groups& groups);

  [[nodiscard]] std::array<int64_t, 2> scales_shape() const;

  // Gives what run() will make. `measured` goes unused if the global scale was given.
  Fp4View set_output(uint8_t* codes, uint8_t* scales, float* measured);
  // The same, with all three in one block of bytes(), aligned to 16.
  Fp4View set_output(uint8_t* block);
  [[nodiscard]] std::size_t bytes() const;
  // As good as that for a plan, which can then be made before the block is found.
  [[nodiscard]] Fp4View stand_in() const;

  void run(gpu::Queue queue) const;

 private:
  [[nodiscard]] int64_t codes_bytes() const { return x_.rows * x_.cols / 2; }
  [[nodiscard]] int64_t scales_bytes() const;

  MatrixView x_;
  const Groups& groups_;
  bool measures_;
  Multiplier global_scale_;
  float* measured_ = nullptr;
  MutableFp4View out_;
};

}  // namespace nibblas::python
