#pragma once

#include "python/native/torch_api.h"

namespace nibblas::python {

// True only of a plain tensor that no tracer watches and no gradient flows to. It cannot see Dynamo.
bool is_ordinary(nb::handle x);

// Each is also true if this torch cannot say.
bool is_profiled();
bool has_function_mode();

}  // namespace nibblas::python
