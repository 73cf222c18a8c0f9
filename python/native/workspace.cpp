#include "python/native/workspace.h"

namespace nibblas::python {

Workspace::Workspace(const Tensor& like, std::size_t bytes) {
  if (bytes == 0) return;
  if (torch.has_shortcuts_on(like.device()) && torch.raw_allocate(bytes, &data_) == 0) return;
  // This way also raises torch's own error if there is no room.
  tensor_ = like.new_empty("workspace", std::array{static_cast<int64_t>(bytes)}, Element::u8);
  data_ = tensor_->data();
}

Workspace::~Workspace() {
  if (data_ != nullptr && !tensor_) torch.raw_delete(data_);
}

}  // namespace nibblas::python
