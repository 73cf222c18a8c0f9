// The copy engine (TMA). Loads complete on an mbarrier; stores complete in groups, per issuing thread.
//
// Destinations are spelled shared::cta. On SM120, shared::cluster becomes a call, and ptxas drops setmaxnreg.
#pragma once

#include <cuda.h>

#include <cuda/ptx>

#include "cuda/ptx/basic.cuh"

namespace nibblas::ptx {

NIBBLAS_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

NIBBLAS_DEVICE void prefetch_box_to_l2(const CUtensorMap& map, int col, int row) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(col), "r"(row));
}

// Elements outside the tensor load as zero.
NIBBLAS_DEVICE void load_box(void* shared, const CUtensorMap& map, int col, int row, uint64_t* barrier) {
  ::cuda::ptx::cp_async_bulk_tensor(::cuda::ptx::space_shared, ::cuda::ptx::space_global, shared, &map,
                                    {col, row}, barrier);
}

// Hopper only: the box lands at the same address, and signals the same barrier, in both blocks of a cluster.
NIBBLAS_DEVICE void load_box_for_pair(void* shared, const CUtensorMap& map, int col, int row,
                                      uint64_t* barrier) {
  ::cuda::ptx::cp_async_bulk_tensor(::cuda::ptx::space_cluster, ::cuda::ptx::space_global, shared, &map,
                                    {col, row}, barrier, uint16_t{0b11});
}

NIBBLAS_DEVICE void load_bytes(void* shared, const void* global, uint32_t bytes, uint64_t* barrier) {
  ::cuda::ptx::cp_async_bulk(::cuda::ptx::space_shared, ::cuda::ptx::space_global, shared, global, bytes,
                             barrier);
}

// Elements outside the tensor are dropped.
NIBBLAS_DEVICE void store_box(const CUtensorMap& map, int col, int row, const void* shared) {
  ::cuda::ptx::cp_async_bulk_tensor(::cuda::ptx::space_global, ::cuda::ptx::space_shared, &map, {col, row},
                                    shared);
}

// Makes a group, perhaps an empty one, of this thread's stores since its last.
NIBBLAS_DEVICE void commit_stores() { ::cuda::ptx::cp_async_bulk_commit_group(); }

// Returns once at most kPending of this thread's groups are still reading shared memory.
template <int kPending>
NIBBLAS_DEVICE void wait_for_store_reads() {
  ::cuda::ptx::cp_async_bulk_wait_group_read(::cuda::ptx::n32_t<kPending>{});
}

NIBBLAS_DEVICE void wait_for_stores() { ::cuda::ptx::cp_async_bulk_wait_group(::cuda::ptx::n32_t<0>{}); }

// Orders this thread's ordinary accesses to shared memory before the copy engine's later ones.
NIBBLAS_DEVICE void fence_proxy() { ::cuda::ptx::fence_proxy_async(::cuda::ptx::space_shared); }

}  // namespace nibblas::ptx
