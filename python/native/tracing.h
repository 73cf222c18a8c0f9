#pragma once

#include "python/native/torch_api.h"

namespace nibblas::python {

// True only of a plain tensor that no tracer watches and no gradient flows to. It cannot see Dynamo.
bool is_ordinary(nb::handle x);

}  // namespace nibblas::python
