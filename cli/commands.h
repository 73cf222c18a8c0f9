// One function for each command, defined in the file of its name.
#pragma once

#include "cli/command.h"

namespace nibblas::cli {

void add_gemm(Program& program);
void add_quantize(Program& program);
void add_dequantize(Program& program);
void add_inspect(Program& program);
void add_info(Program& program);
void add_bench(Program& program);
void add_tune(Program& program);
void add_selftest(Program& program);

}  // namespace nibblas::cli
