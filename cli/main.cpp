#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <exception>

#include "cli/commands.h"

namespace {

void prepare_for_large_outputs() {
  std::signal(SIGXFSZ, SIG_IGN);  // Passing a limit on file size becomes an error that can be reported.
  // An output folder's files all stay open until the last is complete.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  using namespace nibblas::cli;
  prepare_for_large_outputs();
  Program program;
  add_gemm(program);
  add_quantize(program);
  add_dequantize(program);
  add_inspect(program);
  add_info(program);
  add_bench(program);
  add_tune(program);
  add_selftest(program);
  return program.run(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "nibblas: error: %s\n", error.what());
  return 1;
}
