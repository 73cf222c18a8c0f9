// Reads the groups' ends on the device, where they cannot be checked. Whatever they hold, every row that
// comes back lies within the matrix, and its scales within their panels.
#pragma once

#include "core/problem.h"
#include "cuda/common/tiles.h"
#include "cuda/ptx/basic.cuh"

namespace nibblas::gpu {

// `group` may be `groups.count`, which gives the end of the last.
NIBBLAS_DEVICE int first_row_of(const Groups& groups, int rows, int group) {
  return group == 0 ? 0 : min(max(groups.ends[group - 1], 0), rows);
}

// The rows whose scales a panel holds. The last group takes any rows that follow it.
NIBBLAS_DEVICE RowTile rows_of_panel(const Groups& groups, int rows, int panel) {
  int group = 0, first = 0, end = rows;
  for (int past = static_cast<int>(groups.count); past - group > 1;) {
    const int middle = (group + past) / 2, start = first_row_of(groups, rows, middle);
    if (first_panel_of(middle, start) <= panel) {
      group = middle, first = start;
    } else {
      past = middle, end = start;
    }
  }
  return {first + (panel - static_cast<int>(first_panel_of(group, first))) * kPanelRows, end,
          panel * kPanelRows, group};
}

// How many of the grid's tiles there is work in. The whole warp calls this.
NIBBLAS_DEVICE int tiles_in_use(const TileGrid& grid) {
  if (grid.list == nullptr) return grid.size();
  ptx::wait_for_prior_grid();
  return ptx::uniform(grid.list->count) * grid.tiles_n;
}

}  // namespace nibblas::gpu
