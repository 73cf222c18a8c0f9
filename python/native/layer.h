// What the module reads of a layer: a Projection, in nibblas/_linear.py.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

namespace nibblas::python {

namespace nb = nanobind;

struct LayerParts {
  bool quantizes;
  nb::object input_scale, codes, scales, global_scale, bias, col_scale;
};

// Absent if one of them has been taken away.
std::optional<LayerParts> parts_of_layer(nb::handle layer);

// Whether a call of this Linear would be the product alone: nothing hooks, wraps, compiles or profiles it,
// and it has no pre_quant_scale.
bool is_bare(nb::handle layer);

}  // namespace nibblas::python
