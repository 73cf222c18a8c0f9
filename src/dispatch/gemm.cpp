#include "nibblas/gemm.h"

#include <algorithm>

#include "core/fail.h"
#include "cpu/cpu.h"
#include "dispatch/arguments.h"
#include "dispatch/backends.h"

namespace nibblas {
namespace {

Kernel choose_host_kernel(const Options& options) {
  if (options.backend != Backend::automatic && !runs_on_host(options.backend)) {
    device_for(options.backend);  // A machine that lacks the back end is the first thing to report.
    fail(ErrorKind::invalid_argument, "options.backend is ", name(options.backend),
         ", but a, b and d are in host memory");
  }
  const Backend backend = options.backend == Backend::automatic ? Backend::cpu : options.backend;
  for (const Kernel& kernel : kernels_on(kHost)) {
    if (kernel.backend == backend && (options.config.empty() || kernel.config == options.config))
      return kernel;
  }
  fail(ErrorKind::unavailable, "options.config '", options.config, "' is not a config of backend ",
       name(backend), " on this machine; `nibblas info` lists them");
}

}  // namespace

Kernel gemm(const Operand& a, const Fp4View& b, const MutableMatrixView& d, const Epilogue& epilogue,
            const Options& options) {
  const Problem problem = make_problem(a, b, d, epilogue);
  require(options.threads >= 0 && options.threads <= 4096, "options.threads must be from 0 to 4096");
  const Kernel kernel = choose_host_kernel(options);
  if (problem.m == 0 || problem.n == 0) return {kernel.backend, {}};
  if (kernel.backend == Backend::reference) {
    cpu::reference_gemm(problem, options.threads);
  } else {
    cpu::gemm(problem, kernel.config, options.threads);
  }
  return kernel;
}

std::size_t workspace_size(const Operand& a, const Fp4View& b, const MutableMatrixView& d,
                           const Options& options) {
  make_problem(a, b, d);
  choose_host_kernel(options);
  return 0;
}

}  // namespace nibblas
