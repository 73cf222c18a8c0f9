// What the blocks of a cluster can do to each other's shared memory. Code for sm_80 has only clusters of one.
#pragma once

#include "cuda/ptx/basic.cuh"

#if __CUDA_ARCH__ >= 900
#define NIBBLAS_IN_CLUSTER(...) asm volatile(__VA_ARGS__)
#else
#define NIBBLAS_IN_CLUSTER(...) __builtin_unreachable()
#endif

namespace nibblas::ptx {

// The two halves of a barrier for every thread of the cluster that has not exited. They publish nothing.
NIBBLAS_DEVICE void cluster_arrive() { NIBBLAS_IN_CLUSTER("barrier.cluster.arrive.relaxed;" ::: "memory"); }
NIBBLAS_DEVICE void cluster_wait() { NIBBLAS_IN_CLUSTER("barrier.cluster.wait;" ::: "memory"); }

// Both. It publishes only shared memory, which spares a fence for the whole GPU.
NIBBLAS_DEVICE void cluster_sync() {
  NIBBLAS_IN_CLUSTER("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  cluster_arrive(), cluster_wait();
}

// The same place in the shared memory of the cluster's block `rank`.
NIBBLAS_DEVICE uint32_t in_block([[maybe_unused]] uint32_t rank, uint32_t address) {
  NIBBLAS_IN_CLUSTER("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

NIBBLAS_DEVICE float4 load_remote([[maybe_unused]] uint32_t address) {
  float4 v{};
  NIBBLAS_IN_CLUSTER("ld.shared::cluster.v4.f32 {%0,%1,%2,%3}, [%4];"
                     : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                     : "r"(address));
  return v;
}

// Starts an mbarrier that completes once that many bytes have been sent to it.
NIBBLAS_DEVICE void expect_remote([[maybe_unused]] uint32_t barrier, [[maybe_unused]] uint32_t bytes) {
  NIBBLAS_IN_CLUSTER(
      "mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
      "fence.mbarrier_init.release.cluster;" ::"r"(barrier),
      "r"(bytes)
      : "memory");
}

NIBBLAS_DEVICE void send_remote([[maybe_unused]] uint32_t address, [[maybe_unused]] float4 v,
                                [[maybe_unused]] uint32_t barrier) {
  NIBBLAS_IN_CLUSTER(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1,%2,%3,%4}, [%5];" ::"r"(
          address),
      "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w), "r"(barrier)
      : "memory");
}

NIBBLAS_DEVICE void wait_for_remote([[maybe_unused]] uint32_t barrier) {
  NIBBLAS_IN_CLUSTER(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0; @!done bra again; "
      "}" ::"r"(barrier)
      : "memory");
}

}  // namespace nibblas::ptx

#undef NIBBLAS_IN_CLUSTER
