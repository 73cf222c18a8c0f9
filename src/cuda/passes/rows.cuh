// The kernel behind rows.h: a source of values, perhaps the quantizer, and the form to write.
//
// A warp takes spans of 256 values. Its lanes lie over a span as the Hopper kernel's lanes lie over B's
// codes: within a step, lane c holds k = 32c + 8w + {0..7} as word w, and word w's pair i meets A's chunk 4w
// + i. So in the prepared form chunk 4w + i holds, for each c in turn, pair i of the values at 32c + 8w. That
// is a 4x4 transposition of pairs, which stmatrix does. Permuting the activations buys what other libraries
// get from repacking the weights.
#pragma once

#include <cuda_fp8.h>

#include <bit>

#include "cuda/passes/block.cuh"
#include "cuda/passes/chores.cuh"
#include "cuda/passes/row_sources.cuh"
#include "cuda/passes/rows.h"
#include "cuda/runtime/launch.h"
#include "format/w4a8.h"
#include "plan/configs/sm90.h"
#include "plan/plan.h"

namespace nibblas::gpu {

inline constexpr int kRowWarps = 16, kRowSpan = 256;

template <class Source>
struct RowParams {
  typename Source::Params source;
  Chores chores;
  RowRoom to;
  Multiplier global_scale;  // To quantize with, unless the groups have their own, or it is measured.
  bool gathers;             // The tokens of a layer of experts: see run_moe.cpp.
  bool measures;
  bool searches;  // Whether a row's group matters: to its scales, or to its factors.
  uint32_t m, k;
  Divisor warps_per_row;  // If it measures, a power of two up to a block's, which then loop along the row.
};

// Half a block of NVFP4. The other half is four lanes away.
struct HalfBlock {
  uint32_t codes, scale;
};

// The whole warp calls this.
template <DType kType>
NIBBLAS_DEVICE HalfBlock quantized(const Eight<kType>& values, float global_scale) {
  const Eight<kType> x[] = {values};
  const float mine = largest_or_nan(x), largest = ptx::max_or_nan(mine, __shfl_xor_sync(~0U, mine, 4));
  uint32_t codes[1];
  const uint8_t scale = encode_block(x, largest, global_scale, codes);
  return {codes[0], scale};
}

// Into a matrix of `cols` columns, if `k` is among them or their padding.
NIBBLAS_DEVICE void write_half_block(const RowRoom& to, RowOfA row, uint32_t k, uint32_t cols,
                                     HalfBlock half) {
  const uint32_t stride = round_up(cols, 32),
                 scale_row = row.group.first_of_scales + row.index - row.group.first;
  if (k < stride) reinterpret_cast<uint32_t*>(to.codes)[(uint64_t{row.index} * stride + k) / 8] = half.codes;
  if (k < cols && k % kBlock == 0) to.scales[swizzled_offset(scale_row, k / kBlock, cols)] = half.scale;
}

// The largest finite magnitude in a row, from each lane's. All of the row's warps call this.
NIBBLAS_DEVICE float largest_in_row(float largest, int warps) {
  __shared__ uint32_t of_warp[kRowWarps];
  const int warp = threadIdx.x / 32, first = warp & -warps;
  const uint32_t bits = __reduce_max_sync(~0U, to_bits(largest));
  if (warps == 1) return from_bits(bits);
  if (ptx::lane() == 0) of_warp[warp] = bits;
  ptx::barrier_sync(first / 2, 32 * warps);
  return from_bits(__reduce_max_sync(~0U, of_warp[first + (ptx::lane() & (warps - 1))]));
}

// Writes a span whose first k is `span_k`. The whole warp calls this.
template <Form kForm, bool kQuantizes, class Source>
NIBBLAS_DEVICE void write_span(const RowParams<Source>& p, RowOfA row, uint32_t span_k, uint32_t lane_k,
                               const typename Source::Values& values, float global_scale) {
  const int lane = ptx::lane();
  const uint32_t k = span_k + lane_k;
  if constexpr (kForm == Form::floats) {
    if (k < p.k)
      reinterpret_cast<uint4*>(p.to.values)[(uint64_t{row.index} * p.k + k) / 8] = values.in_16_bits();
  } else if constexpr (kForm == Form::nvfp4) {
    write_half_block(p.to, row, k, p.k, quantized(values, global_scale));
  } else if constexpr (kForm == Form::terms) {
    const uint32_t at = k + k / kStepK * kStepK, cols = 2 * round_up(p.k, kStepK);
    const HalfBlock first = quantized(values, global_scale);
    const auto rest = remainders(values, first.codes, block_step(first.scale, global_scale));
    write_half_block(p.to, row, at, cols, first);
    write_half_block(p.to, row, at + kStepK, cols, quantized(rest, global_scale));
  } else if constexpr (kForm == Form::e4m3) {
    // Word w's values are 32 bytes: each c's first four, and then each c's last four. Neighbours trade fours.
    const float by = __frcp_rn(global_scale);
    const auto four = [&](int i) {
      return __nv_fp8x4_e4m3(
                 float4{values[i] * by, values[i + 1] * by, values[i + 2] * by, values[i + 3] * by})
          .__x;
    };
    const uint32_t first = four(0), last = four(4), odd = lane % 2;
    const uint32_t traded = __shfl_xor_sync(~0U, odd ? first : last, 1);
    const uint32_t stride = round_up(p.k, kStepK), at = span_k + lane / 4 * 32 + odd * 16 + lane % 4 / 2 * 8;
    if (at < stride)
      reinterpret_cast<uint2*>(p.to.values)[(uint64_t{row.index} * stride + at) / 8] =
          odd ? uint2{traded, last} : uint2{first, traded};
  } else {
    __shared__ uint4 chunks[kRowWarps][32];
    uint4 pairs;
    if constexpr (kQuantizes) {
      const HalfBlock half = quantized(values, global_scale);
      pairs = Group<Input::fp4>{{half.codes, half.scale, 0, 0}}.pairs();
    } else if constexpr (Source::kIsFp4) {
      pairs = values.pairs();
    } else {
      pairs = in_pair_order(values.in_16_bits());
    }
    uint4* mine = chunks[threadIdx.x / 32];
    const auto spread = [](int chunk) { return chunk ^ chunk / 8; };  // Over the banks.
    ptx::store_matrices(&mine[spread(lane % 8 * 4 + lane / 8)], pairs);
    __syncwarp();
    const uint32_t stride = round_up(p.k, kStepK), at = span_k + lane * 8;
    if (at < stride)
      reinterpret_cast<uint4*>(p.to.values)[(uint64_t{row.index} * stride + at) / 8] = mine[spread(lane)];
    __syncwarp();
  }
}

// A plain source's block fits on an SM beside a short Hopper kernel: see sm90::Config::leaves_room().
template <class Source>
inline constexpr int kRowRegisters = sm90::kPrepareRegisters / (32 * kRowWarps) * (Source::kIsPlain ? 1 : 2);

template <class Source, Form kForm, bool kQuantizes, int kSpans>
__global__ __maxnreg__(kRowRegisters<Source>) void pass_rows(const __grid_constant__ RowParams<Source> p) {
  constexpr bool kMayMeasure = kForm == Form::e4m3 || (kQuantizes && !Source::kIsPlain);
  constexpr int kTrip = kSpans * kRowSpan;
  const Groups& groups = p.chores.groups;
  const int lane = ptx::lane();
  if (!p.gathers) ptx::release_next_grid();
  if (static_cast<int>(blockIdx.x) < p.chores.blocks) {
    ptx::wait_for_prior_grid();
    return do_chores<32 * kRowWarps>(p.chores);
  }
  const uint32_t index = (blockIdx.x - p.chores.blocks) * kRowWarps + threadIdx.x / 32;
  RowOfA row{p.warps_per_row.divide(index), {}};
  const uint32_t first_k = (index - row.index * p.warps_per_row) * kTrip;
  const uint32_t lane_k = lane / 16 * kStepK + lane % 4 * 32 + lane / 4 % 4 * 8;
  if (row.index >= p.m) return;

  // A warp measures its trips from the last to the first, whose values it then still has.
  const bool measures = kMayMeasure && p.measures;
  const uint32_t stride = p.warps_per_row * kTrip;
  const uint32_t last_k = first_k + (measures ? (p.k - 1) / stride * stride : 0);

  if (!Source::kIsPlain || p.searches) {
    ptx::wait_for_prior_grid();
    if (p.gathers) ptx::release_next_grid();
    if (p.searches) {
      row.group = group_holding(groups, row.index);
      if (row.group.group == groups.count) return;
    } else if (groups.count > 0 && static_cast<int>(row.index) >= groups.ends[groups.count - 1]) {
      return;
    }
  }
  // A plain row waits last, since each instruction between the wait and the first load delays the GEMM.
  if constexpr (Source::kIsPlain) {
    if (kSpans == 1) Source(p.source, row, last_k + lane_k).prefetch();
    ptx::wait_for_prior_grid();
  }

  typename Source::Values values[kSpans];
  const auto load = [&](uint32_t k) { Source(p.source, row, k + lane_k).load(values, kRowSpan); };
  float global_scale = 1;
  if (kQuantizes) global_scale = value_of(of_group(p.global_scale, groups.a_global_scales, row.group.group));
  float largest = 0;
#pragma unroll 1
  for (uint32_t k = last_k;; k -= stride) {
    load(k);
    if constexpr (kMayMeasure) {
      for (const auto& eight : values) largest = larger_finite(largest, eight);
    }
    if (!measures || k == first_k) break;
  }
  if (measures) {
    largest = largest_in_row(largest, p.warps_per_row);
    global_scale = kForm != Form::e4m3 ? global_scale_for(largest)
                   : Source::kIsFp4    ? e4m3_row_scale_for_fp4(largest)
                                       : e4m3_row_scale_for(largest);
    if (first_k == 0 && lane == 0) p.to.row_scales[row.index] = global_scale;
  }
#pragma unroll 1
  for (uint32_t k = first_k;; load(k)) {
#pragma unroll
    for (int i = 0; i < kSpans; ++i)
      write_span<kForm, kQuantizes>(p, row, k + i * kRowSpan, lane_k, values[i], global_scale);
    if (k += stride; !measures || k >= p.k) break;
  }
}

template <class Source, Form kForm, bool kQuantizes>
void launch_rows(const Problem& problem, const Chores& chores, const RowRoom& room, Queue queue) {
  const bool measures = kForm == Form::e4m3 || kForm == Form::terms || problem.measures();
  const auto warps_per_row = [&](int spans) {
    const auto warps = static_cast<unsigned>(ceil_div(problem.k, kRowSpan * spans));
    return static_cast<int>(measures ? std::min<unsigned>(std::bit_ceil(warps), kRowWarps) : warps);
  };
  const auto blocks = [&](int spans) {
    return ceil_div(problem.m * warps_per_row(spans), kRowWarps) + chores.blocks;
  };
  const bool has_scales = Source::kIsFp4 || kForm == Form::nvfp4 || kForm == Form::terms;
  const bool has_factors = (kQuantizes && problem.groups.a_global_scales != nullptr) ||
                           problem.intake.pre_quant_scale.data != nullptr;
  // A small A is spread thinly over the whole card. A large one takes two spans a warp: four spill.
  constexpr int kMostSpans = kForm == Form::terms ? 1 : 2;
  with_index<2>(blocks(1) <= devices()[queue.device].sms, [&]<size_t kIsSmall>() {
    constexpr int kSpans = kIsSmall ? 1 : kMostSpans;
    const RowParams<Source> p{.source = Source::params_of(problem),
                              .chores = chores,
                              .to = room,
                              .global_scale = problem.global_scale_of_a(),
                              .gathers = problem.intake.rows != nullptr,
                              .measures = measures,
                              .searches = problem.groups.count > 0 && (has_scales || has_factors),
                              .m = static_cast<uint32_t>(problem.m),
                              .k = static_cast<uint32_t>(problem.k),
                              .warps_per_row = warps_per_row(kSpans)};
    launch<pass_rows<Source, kForm, kQuantizes, kSpans>>(
        p, {.blocks = blocks(kSpans), .threads = 32 * kRowWarps}, queue);
  });
}

// Picks the source for a problem's floats.
template <Form kForm, bool kQuantizes>
void launch_float_rows(const Problem& problem, const Chores& chores, const RowRoom& room, Queue queue) {
  const MatrixView& x = *problem.floats();
  const bool is_plain = problem.intake.is_plain() && !problem.measures() && is_aligned(x);
  with_dtype(x.dtype, [&]<DType kType>() {
    // Plain floats need no pass to be floats, and two terms need more registers than a plain source has.
    if constexpr (kType != DType::f32 && kForm != Form::floats && kForm != Form::terms) {
      constexpr Input kInput = kType == DType::f16 ? Input::f16 : Input::bf16;
      if (is_plain) return launch_rows<PlainRow<kInput>, kForm, kQuantizes>(problem, chores, room, queue);
    }
    launch_rows<ReworkedRow<kType>, kForm, kQuantizes>(problem, chores, room, queue);
  });
}

}  // namespace nibblas::gpu
