// A line chart as SVG.
#pragma once

#include <string>
#include <vector>

namespace nibblas::bench {

struct Chart {
  struct Series {
    std::string name;
    std::vector<double> values;  // One for each label; 0 where there is none.
  };

  std::string title, subtitle, x_title, y_title;
  std::vector<std::string> labels;
  std::vector<Series> series;

  // Adds the label and the series if they are new.
  void set(const std::string& label, const std::string& name, double value);
  [[nodiscard]] std::string svg() const;
};

}  // namespace nibblas::bench
