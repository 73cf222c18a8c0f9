#include "bench/cpu/openblas.h"

#include <dlfcn.h>
#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <vector>

namespace nibblas::bench {
namespace {

constexpr const char* kCoreVariable = "OPENBLAS_CORETYPE";

// NumPy's and SciPy's copies rename every symbol.
void* find(void* library, const std::string& name) {
  for (const std::string& spelling : {name, name + "64_", "scipy_" + name, "scipy_" + name + "64_"}) {
    if (void* symbol = dlsym(library, spelling.c_str())) return symbol;
  }
  return nullptr;
}

std::string text_from(void* library, const std::string& function) {
  const auto get = reinterpret_cast<const char* (*)()>(find(library, function));
  return get != nullptr ? get() : "";
}

// The kernels that use this processor's widest vectors. Empty if any will do.
std::vector<std::string> best_cores() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl")) return {"SkylakeX", "Cooperlake", "SapphireRapids"};
  if (__builtin_cpu_supports("avx2")) return {"Haswell", "Zen"};
#endif
  return {};
}

bool has_best_core(void* library) {
  const std::string core = text_from(library, "openblas_get_corename");
  const std::vector<std::string> best = best_cores();
  return best.empty() || std::any_of(best.begin(), best.end(), [&](const std::string& name) {
           return strcasecmp(name.c_str(), core.c_str()) == 0;
         });
}

// OpenBLAS picks an old kernel for a processor newer than itself, unless told otherwise as it loads.
void* open_at_its_best(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr || has_best_core(library) || std::getenv(kCoreVariable) != nullptr) return library;
  dlclose(library);
  setenv(kCoreVariable, best_cores().front().c_str(), 1);
  library = dlopen(path.c_str(), RTLD_NOW);
  unsetenv(kCoreVariable);
  return library;
}

}  // namespace

OpenBlas::OpenBlas(const std::string& path, int threads) {
  void* library = open_at_its_best(path.empty() ? "libopenblas.so.0" : path);
  if (library == nullptr) {
    detail_ = std::string("not loaded: ") + dlerror();
    return;
  }
  const auto set_threads = reinterpret_cast<void (*)(int)>(find(library, "openblas_set_num_threads"));
  const auto get_threads = reinterpret_cast<int (*)()>(find(library, "openblas_get_num_threads"));
  void* sgemm = find(library, "cblas_sgemm");
  sgemv_ = find(library, "cblas_sgemv");
  if (set_threads == nullptr || get_threads == nullptr || sgemm == nullptr || sgemv_ == nullptr) {
    detail_ = "not loaded: the library is not OpenBLAS with its C interface";
    return;
  }
  sgemm_ = sgemm;
  set_threads(threads);

  const std::string config = text_from(library, "openblas_get_config");
  wide_integers_ = config.find("USE64BITINT") != std::string::npos;
  std::string product;
  std::string version;
  std::istringstream(config) >> product >> version;
  detail_ = version + ", " + text_from(library, "openblas_get_corename");
  if (!has_best_core(library)) detail_ += " (NOT its best kernel here: that is " + best_cores().front() + ")";
  detail_ += ", " + std::to_string(get_threads()) + " threads";
}

template <class Int>
void OpenBlas::multiply_with(Shape shape, const float* a, const float* b, float* d) const {
  using Sgemv = void(int, int, Int, Int, float, const float*, Int, const float*, Int, float, float*, Int);
  using Sgemm =
      void(int, int, int, Int, Int, Int, float, const float*, Int, const float*, Int, float, float*, Int);
  constexpr int kRowMajor = 101, kAsIs = 111, kTransposed = 112;
  const auto m = static_cast<Int>(shape.m), n = static_cast<Int>(shape.n), k = static_cast<Int>(shape.k);
  if (m == 1) {
    reinterpret_cast<Sgemv*>(sgemv_)(kRowMajor, kAsIs, n, k, 1, b, k, a, 1, 0, d, 1);
  } else {
    reinterpret_cast<Sgemm*>(sgemm_)(kRowMajor, kAsIs, kTransposed, m, n, k, 1, a, k, b, k, 0, d, n);
  }
}

void OpenBlas::multiply(Shape shape, const float* a, const float* b, float* d) const {
  wide_integers_ ? multiply_with<std::int64_t>(shape, a, b, d) : multiply_with<int>(shape, a, b, d);
}

}  // namespace nibblas::bench
