// The standard swizzled scale layout, which cuBLAS, CUTLASS and PyTorch share.
//
// A panel is 128 rows. Its scales are a run of 512-byte atoms, one for each 64 columns. In an atom, 16
// consecutive bytes hold the four scales of rows r, r + 32, r + 64 and r + 96.
#pragma once

#include "format/host_device.h"

namespace nibblas {

inline constexpr int kBlock = 16;  // Columns that share a scale.
inline constexpr int kPanelRows = 128;
inline constexpr int kAtomCols = 64;
inline constexpr int kAtomBytes = 512;

// Where, within an atom, the four scales of a panel's row start.
NIBBLAS_HD constexpr int offset_in_atom(uint32_t row) {
  return static_cast<int>(row % 32 * 16 + row / 32 * 4);
}

NIBBLAS_HD constexpr int64_t panel_bytes(int64_t cols) { return ceil_div(cols, kAtomCols) * kAtomBytes; }

// Where the scale of a row's `block` lies, in a matrix `cols` elements wide.
NIBBLAS_HD constexpr int64_t swizzled_offset(int64_t row, int64_t block, int64_t cols) {
  // Each is below 2^32, and a GPU has no 64-bit arithmetic.
  const auto r = static_cast<uint32_t>(row), b = static_cast<uint32_t>(block),
             atoms = ceil_div(static_cast<uint32_t>(cols), kAtomCols);
  return static_cast<int64_t>((uint64_t{r / kPanelRows} * atoms + b / 4) * kAtomBytes +
                              (offset_in_atom(r % kPanelRows) + b % 4));
}

// In a grouped matrix each group's scales start a panel of their own. This rule leaves room for every group
// before it, and needs no sum over them.
NIBBLAS_HD constexpr int64_t first_panel_of(int64_t group, int64_t first_row) {
  return first_row / kPanelRows + group;
}

// A plain matrix has 0 groups.
NIBBLAS_HD constexpr int64_t panels_of_rows(int64_t rows, int64_t groups) {
  return groups > 0 ? first_panel_of(groups, rows) : ceil_div(rows, kPanelRows);
}

}  // namespace nibblas
