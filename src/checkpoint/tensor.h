// Tensors as a safetensors file describes them.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/host_device.h"
#include "nibblas/views.h"

namespace nibblas::checkpoint {

using Bytes = std::span<const uint8_t>;
using Shape = std::vector<int64_t>;

struct Tensor {
  std::string dtype;  // As safetensors spells it: "BF16", "U8".
  Shape shape;
  Bytes bytes{};         // At any alignment.
  std::size_t file = 0;  // Which of a checkpoint's files holds it.
};

template <class T>
using ByName = std::map<std::string, T, std::less<>>;
using Tensors = ByName<Tensor>;
using Metadata = ByName<std::string>;

inline Bytes bytes_of(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// 0 for a type that safetensors does not define.
int bits_of(std::string_view dtype);

// The shape's product must fit: the reader sees to that.
int64_t elements_in(const Shape& shape);

// F64, F32, BF16 or F16.
bool is_float(const Tensor& tensor);

std::string dtype_name(DType dtype);

// "[128, 64]".
std::string describe(const Shape& shape);

// "BF16 [128, 64]".
std::string describe(const Tensor& tensor);

// Null if there is none.
const Tensor* find(const Tensors& tensors, std::string_view name);

// A name is a path with dots: "mlp.up_proj" has the parent "mlp" and the leaf "up_proj".
std::string_view parent_of(std::string_view name);
std::string_view leaf_of(std::string_view name);
std::string child_of(std::string_view parent, std::string_view leaf);

// The layer that a float tensor stands for: both "X" and "X.weight" give "X".
std::string_view layer_name_of(std::string_view tensor_name);

}  // namespace nibblas::checkpoint
