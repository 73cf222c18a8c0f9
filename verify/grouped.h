// A grouped GEMM, put together from plain trials by the documented layout. Each group must equal its own
// GEMM.
#pragma once

#include <deque>

#include "verify/trial.h"

namespace nibblas::verify {

class GroupedRig {
 public:
  // `trial.m` is the number of rows that follow the last group. With `multipliers_by_address`, each group has
  // its own.
  GroupedRig(const Trial& trial, const std::vector<int>& group_rows, int device);

  [[nodiscard]] const Problem& placed() const { return placed_; }
  [[nodiscard]] const MutableMatrixView& d() const { return output_.host(); }
  [[nodiscard]] Kernel kernel() const { return kernel_; }
  [[nodiscard]] const std::vector<uint8_t>& output() const { return output_.bytes(); }

  // As Rig::run.
  std::string run(const Options& options);
  // Overwrites the ends where the back end reads them. Unless they are the rig's own, run() checks only the
  // guard bands.
  void set_ends(const std::vector<int32_t>& ends);

 private:
  template <class T>
  const T* place(const std::vector<T>& values, int shift = 0);
  void place_a();
  void place_b();
  void place_epilogue();
  VectorView place_vector(VectorView Epilogue::*which, int64_t spare);

  Trial trial_;
  int device_;
  std::deque<Rig> rigs_;
  std::vector<Problem> parts_;  // Each group's own GEMM, on its rows of the host's D.
  std::vector<int32_t> ends_;
  bool ends_were_replaced_ = false;
  GuardedOutput output_;
  std::vector<uint8_t> accepted_;
  std::vector<Buffer> buffers_;
  Problem placed_;
  Kernel kernel_;
};

}  // namespace nibblas::verify
