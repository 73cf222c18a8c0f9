#include "python/native/workspace.h"

#include "python/native/allocator.h"

namespace nibblas::python {

Workspace::Workspace(const Tensor& like, std::size_t bytes) {
  if (bytes == 0) return;
  data_ = try_allocate(like.device(), bytes);
  if (data_ != nullptr) return;
  tensor_ = like.new_empty("workspace", std::array{static_cast<int64_t>(bytes)}, Element::u8);
  data_ = tensor_->data();
}

Workspace::~Workspace() {
  if (data_ != nullptr && !tensor_) deallocate(data_);
}

}  // namespace nibblas::python
