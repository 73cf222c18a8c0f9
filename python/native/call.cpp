#include "python/native/call.h"

#include <algorithm>

namespace nibblas::python {

Call::Call(const char* name, nb::handle first) {
  tensors_.reserve(kMostTensors);
  tensors_.emplace_back(name, first);
}

Tensor& Call::add(const char* name, nb::handle object) {
  return tensors_.emplace_back(name, object, first());
}

MatrixView Call::floats(Tensor& tensor) {
  const DType dtype = tensor.float_type();
  const int64_t stride = tensor.make_matrix();
  return {tensor.data(), dtype, tensor.rows(), tensor.cols(), stride};
}

Fp4View Call::codes(Tensor& tensor) {
  tensor.expect({Element::u8, Element::e2m1_pair}, "float4_e2m1fn_x2 or uint8");
  const int64_t stride = tensor.make_matrix();
  return {
      .codes = tensor.data<uint8_t>(), .rows = tensor.rows(), .cols = 2 * tensor.cols(), .stride = stride};
}

const uint8_t* Call::scales(const char* name, nb::handle object, int64_t bytes) {
  const Tensor& tensor = add(name, object);
  tensor.expect({Element::u8, Element::e4m3}, "float8_e4m3fn or uint8");
  require(tensor.size() == bytes, name, " has ", tensor.size(), " elements, but its matrix has ", bytes,
          " swizzled scales, padding included");
  // A copy would scramble a transposed view, which some libraries ask for.
  require(tensor.is_contiguous(), name, " is not contiguous; pass swizzled scales as they lie in memory");
  return tensor.data<uint8_t>();
}

Multiplier Call::multiplier(const char* name, nb::handle object) {
  const float* unused = nullptr;
  return multipliers(name, object, {}, unused);
}

Multiplier Call::multipliers(const char* name, nb::handle object, const Groups& groups, const float*& each) {
  if (object.is_none()) return {};
  if (!is_tensor(object)) {
    if (double value = 0; nb::try_cast(object, value)) return {static_cast<float>(value)};
    fail_type(name, " must be a float or a torch.Tensor, not ", nb::inst_name(object).c_str());
  }
  Tensor& tensor = add(name, object);
  tensor.expect({Element::f32}, "float32");
  tensor.make_contiguous();
  if (tensor.size() == 1) return {.address = tensor.data<float>()};
  require(groups.count > 0 && tensor.size() == groups.count, name, " has ", tensor.size(),
          " elements; it must have one", groups.count > 0 ? ", or one for each of the offsets" : "");
  each = tensor.data<float>();
  return {};
}

VectorView Call::vector(const char* name, nb::handle object, int64_t size, std::optional<int64_t> last) {
  if (object.is_none()) return {};
  Tensor& tensor = add(name, object);
  const DType dtype = tensor.float_type();
  if (tensor.size() != size || (last && !tensor.shape().empty() && tensor.cols() != *last)) {
    fail(ErrorKind::invalid_argument, name, " has shape ", describe(tensor.shape()), "; it must have ", size,
         " elements", last ? checkpoint::concat(", in rows of N = ", *last) : ", one for each row of a");
  }
  tensor.make_contiguous();
  return {tensor.data(), dtype, size};
}

Groups Call::groups(nb::handle offsets) {
  if (offsets.is_none()) return {};
  Tensor& tensor = add("offsets", offsets);
  tensor.expect({Element::i32}, "int32");
  if (tensor.shape().size() != 1 || tensor.size() == 0) {
    fail(ErrorKind::invalid_argument, "offsets has shape ", describe(tensor.shape()),
         "; it must be [E], the row at which each group ends");
  }
  tensor.make_contiguous();
  return {.ends = tensor.data<int32_t>(), .count = tensor.size()};
}

std::vector<int64_t> Call::result_shape(int64_t cols) const {
  std::vector shape(first().shape().begin(), first().shape().end());
  shape.back() = cols;
  return shape;
}

bool Call::reads(const Tensor& memory) const {
  return std::ranges::any_of(tensors_, [&](const Tensor& tensor) { return tensor.overlaps(memory); });
}

}  // namespace nibblas::python
