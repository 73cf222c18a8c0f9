// Torch's allocator, without its dispatcher or its argument parser, which take longer than it does. Each
// function gives null if this torch lacks the means, if the device is not the current one, or if there is no
// room. The caller then asks torch in the usual way, which also raises its own error.
#pragma once

#include <span>

#include "python/native/torch_api.h"

namespace nibblas::python {

// `device` is an index, or kHost.
nb::object try_empty(int device, std::span<const int64_t> shape, Element element);

// On a GPU only.
void* try_allocate(int device, std::size_t bytes);
void deallocate(void* data);

}  // namespace nibblas::python
