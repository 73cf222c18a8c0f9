// Where the result of a call goes: into the caller's `out`, or a new tensor.
#pragma once

#include <functional>

#include "format/host_device.h"
#include "python/native/arguments.h"

namespace nibblas::python {

// Computes a result into a tensor that has a row stride and overlaps no argument.
using WriteResult = std::function<void(const Tensor& result, bool is_new)>;

// `out`, or if that is None a new tensor of `dtype`: the first argument's leading dimensions, then `cols`.
nb::object result_of(Arguments& arguments, int64_t cols, DType dtype, nb::handle out,
                     const WriteResult& write);

MutableMatrixView rows_of_result(const Tensor& result);

// Runs a planned call without the GIL, in a workspace on the result's device.
void run_beside(const Tensor& result, const auto& call) {
  // Torch's allocator hands this memory on only to later work of the same stream.
  std::optional<Tensor> workspace;
  if (const auto bytes = static_cast<int64_t>(call.workspace_bytes()); bytes > 0) {
    const DType dtype = result.float_type();  // Torch makes a tensor of the same dtype sooner.
    workspace = result.new_empty("workspace", std::array{ceil_div(bytes, size_of(dtype))}, element_of(dtype));
  }
  const nb::gil_scoped_release released;
  call.run(workspace ? workspace->data() : nullptr);
}

}  // namespace nibblas::python
