// What `nibblas bench` prints and draws.
#pragma once

#include "bench/chart.h"
#include "bench/results.h"
#include "cli/report.h"

namespace nibblas::cli {

// Every timing, then the geometric means of the first contender's speed-ups over shapes of equal M.
void report_races(const std::vector<bench::Race>& races, Report& report);
void report_conversions(const std::vector<bench::Timing>& timings, Report& report);

bench::Chart chart_of_throughput(const std::vector<bench::Race>& races);
bench::Chart chart_of_speed_ups(const std::vector<bench::Race>& races);

}  // namespace nibblas::cli
