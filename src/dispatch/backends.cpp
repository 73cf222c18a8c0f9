#include "dispatch/backends.h"

#include <array>
#include <string>
#include <utility>

#include "core/fail.h"
#include "cpu/cpu.h"
#include "cuda/runtime.h"

namespace nibblas {
namespace {

constexpr std::array<std::pair<Backend, std::string_view>, 7> kNames{{{Backend::automatic, "auto"},
                                                                      {Backend::reference, "reference"},
                                                                      {Backend::cpu, "cpu"},
                                                                      {Backend::sm80, "sm80"},
                                                                      {Backend::sm90, "sm90"},
                                                                      {Backend::sm120, "sm120"},
                                                                      {Backend::sm120_model, "sm120-model"}}};

}  // namespace

std::string_view version() { return NIBBLAS_VERSION; }

std::string_view name(Backend backend) {
  for (const auto& [known, text] : kNames) {
    if (known == backend) return text;
  }
  fail(ErrorKind::invalid_argument, "backend is not a Backend: ", static_cast<int>(backend));
}

Backend parse_backend(std::string_view name) {
  std::string names;
  for (const auto& [backend, text] : kNames) {
    if (text == name) return backend;
    names.append(names.empty() ? "" : ", ").append(text);
  }
  fail(ErrorKind::invalid_argument, "backend '", name, "' is unknown; choose from ", names);
}

int device_for(Backend backend) {
  if (runs_on_host(backend) || backend == Backend::automatic) return kHost;
  fail(ErrorKind::unavailable, "backend ", name(backend), " needs a GPU: ", gpu::why_no_devices());
}

std::vector<Kernel> kernels_on(int /*device*/) {
  std::vector<Kernel> kernels;
  for (const std::string_view config : cpu::configs()) kernels.push_back({Backend::cpu, config});
  kernels.push_back({Backend::reference, "float64"});
  return kernels;
}

}  // namespace nibblas
