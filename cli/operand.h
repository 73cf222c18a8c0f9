#pragma once

#include <string>
#include <variant>

#include "checkpoint/checkpoint.h"

namespace nibblas::cli {

using HostMatrix = std::variant<checkpoint::Fp4Matrix, checkpoint::FloatMatrix>;

// What PATH[:NAME] names: an NVFP4 layer or a float matrix, whose K is a multiple of 16.
class FileOperand {
 public:
  FileOperand(const std::string& argument, const checkpoint::Conventions& told);

  [[nodiscard]] const checkpoint::Checkpoint& source() const { return source_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] int64_t rows() const { return layer_ != nullptr ? layer_->rows : tensor_->shape[0]; }
  [[nodiscard]] int64_t cols() const { return layer_ != nullptr ? layer_->cols : tensor_->shape[1]; }
  [[nodiscard]] std::vector<std::string> notes() const;
  // Null if there is none.
  [[nodiscard]] const checkpoint::Tensor* pre_quant_scale() const;

  // May point into this object's files.
  [[nodiscard]] HostMatrix load() const;

 private:
  FileOperand(const std::pair<std::string, std::optional<std::string>>& path_and_name,
              const checkpoint::Conventions& told);
  void select(const std::string& name);
  void check_floats() const;

  checkpoint::Checkpoint source_;
  std::string name_;
  const checkpoint::Layer* layer_ = nullptr;  // One of these two is set.
  const checkpoint::Tensor* tensor_ = nullptr;
};

}  // namespace nibblas::cli
