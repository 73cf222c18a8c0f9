#include "cuda/common/launch.h"

#include <cudaTypedefs.h>

#include <climits>

#include "core/fail.h"

namespace nibblas::gpu {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // The exception reports it; it must not surface again in the caller's next check.
  fail(ErrorKind::device, "CUDA could not ", action, ": ", cudaGetErrorString(status));
}

DeviceScope::DeviceScope(int device) : device_(device) {
  check(cudaGetDevice(&previous_), "find the current device");
  // Even if it is current: a new thread has no context until this call, and the driver's calls need one.
  check(cudaSetDevice(device_), "select the device");
}

DeviceScope::~DeviceScope() {
  if (previous_ != device_) cudaSetDevice(previous_);
}

CUtensorMap tensor_map(const TensorMapShape& shape) {
  // Found through the runtime, so that the library loads where there is no driver.
  static const auto encode = [] {
    void* entry = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000, cudaEnableDefault),
          "find cuTensorMapEncodeTiled");
    if (entry == nullptr) fail(ErrorKind::unavailable, "the CUDA driver lacks cuTensorMapEncodeTiled");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(entry);
  }();
  const std::array<cuuint64_t, 2> extent{static_cast<cuuint64_t>(shape.cols),
                                         static_cast<cuuint64_t>(shape.rows)};
  const auto stride = static_cast<cuuint64_t>(shape.stride * shape.element_bytes);
  const std::array<cuuint32_t, 2> box{static_cast<cuuint32_t>(shape.box_cols),
                                      static_cast<cuuint32_t>(shape.box_rows)};
  const std::array<cuuint32_t, 2> every_element{1, 1};
  const CUtensorMapDataType type = shape.element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : shape.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                              : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  const CUtensorMapSwizzle swizzle =
      shape.box_cols * shape.element_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
  CUtensorMap map;
  const CUresult status = encode(&map, type, 2, const_cast<void*>(shape.data), extent.data(), &stride,
                                 box.data(), every_element.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail(ErrorKind::device, "CUDA could not describe a [", shape.rows, ", ", shape.cols,
         "] matrix to TMA: error ", status);
  }
  return map;
}

namespace {

// Driver 580 hangs if a stream is destroyed while a dependent launch is pending in it. Graphs are immune, and
// the default stream is never destroyed.
bool can_launch_early(Queue queue) {
  if (code_version(queue.device) < 90) return false;
  auto* const stream = static_cast<cudaStream_t>(queue.stream);
  if (stream == nullptr || stream == cudaStreamLegacy) return true;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "query the stream");
  return status == cudaStreamCaptureStatusActive;
}

}  // namespace

void launch(const void* kernel, const void* params, const LaunchShape& shape, Queue queue,
            std::atomic<uint64_t>& prepared) {
  require(shape.blocks <= INT_MAX, "the problem needs ", shape.blocks,
          " thread blocks; the limit is 2^31 - 1");
  const uint64_t device_bit = queue.device < 64 ? uint64_t{1} << queue.device : 0;
  if (shape.shared_bytes > 0 && (prepared.load() & device_bit) == 0) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               devices()[queue.device].shared_bytes),
          "give a kernel its shared memory");
    prepared.fetch_or(device_bit);
  }
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (shape.dependent && can_launch_early(queue)) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config{dim3(shape.blocks),
                                  dim3(shape.threads),
                                  static_cast<size_t>(shape.shared_bytes),
                                  static_cast<cudaStream_t>(queue.stream),
                                  attributes.data(),
                                  count};
  void* argument = const_cast<void*>(params);
  check(cudaLaunchKernelExC(&config, kernel, &argument), "launch a kernel");
}

}  // namespace nibblas::gpu
