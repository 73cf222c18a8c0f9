#pragma once

#include "python/native/tensor.h"

namespace nibblas::python {

// Memory from torch's allocator, on a tensor's device. It may be freed before the kernels have run, since
// torch reuses a block only in its stream's order.
class Workspace {
 public:
  Workspace(const Tensor& like, std::size_t bytes);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  [[nodiscard]] uint8_t* data() const { return static_cast<uint8_t*>(data_); }

 private:
  std::optional<Tensor> tensor_;
  void* data_ = nullptr;
};

}  // namespace nibblas::python
