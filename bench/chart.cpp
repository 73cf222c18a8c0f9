#include "bench/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace nibblas::bench {
namespace {

constexpr double kLeft = 70, kRight = 620, kTop = 70, kBottom = 370;
constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"};

std::string escaped(const std::string& text) {
  std::string safe;
  for (const char c : text) {
    safe += c == '&'   ? "&amp;"
            : c == '<' ? "&lt;"
            : c == '>' ? "&gt;"
                       : std::string(1, c >= 0 && c < ' ' ? ' ' : c);
  }
  return safe;
}

std::string text_at(double x, double y, const std::string& text, const std::string& style) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, style, escaped(text));
}

// 1, 2 or 5 times a power of ten, so that at most eight ticks reach `largest`.
double tick_for(double largest) {
  const double power = std::pow(10, std::floor(std::log10(largest / 8)));
  for (const double multiple : {1, 2, 5}) {
    if (8 * multiple * power >= largest) return multiple * power;
  }
  return 10 * power;
}

}  // namespace

void Chart::set(const std::string& label, const std::string& name, double value) {
  const auto column = std::ranges::find(labels, label) - labels.begin();
  if (column == std::ssize(labels)) labels.push_back(label);
  const auto line = std::ranges::find(series, name, &Series::name) - series.begin();
  if (line == std::ssize(series)) series.push_back({name, {}});
  for (Series& each : series) each.values.resize(labels.size());
  series[line].values[column] = value;
}

std::string Chart::svg() const {
  double largest = 1e-9;
  for (const Series& line : series) largest = std::max(largest, std::ranges::max(line.values));
  const double tick = tick_for(largest);
  const int ticks = static_cast<int>(std::ceil(largest / tick));
  const auto x_of = [&](size_t i) {
    return kLeft + (kRight - kLeft) * (static_cast<double>(i) + 0.5) / static_cast<double>(labels.size());
  };
  const auto y_of = [&](double value) { return kBottom - (kBottom - kTop) * value / (ticks * tick); };

  std::string out =
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 920 430' font-family='sans-serif' "
      "font-size='13'>\n"
      "<rect width='920' height='430' fill='white'/>\n";
  out += text_at(kLeft, 28, title, "font-size='17' font-weight='bold'") +
         text_at(kLeft, 48, subtitle, "fill='#555'");
  out += text_at((kLeft + kRight) / 2, kBottom + 44, x_title, "text-anchor='middle'");
  out += text_at(-(kTop + kBottom) / 2, 20, y_title, "text-anchor='middle' transform='rotate(-90)'");
  for (int i = 0; i <= ticks; ++i) {
    out += fmt::format("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", kLeft, y_of(i * tick), kRight);
    out += text_at(kLeft - 8, y_of(i * tick) + 4, fmt::format("{:g}", i * tick), "text-anchor='end'");
  }
  for (size_t i = 0; i < labels.size(); i += 1 + labels.size() / 14)
    out += text_at(x_of(i), kBottom + 20, labels[i], "text-anchor='middle'");
  for (size_t s = 0; s < series.size(); ++s) {
    const char* colour = kColours.at(s % kColours.size());
    const std::string pen = fmt::format("fill='none' stroke='{}' stroke-width='2' stroke-dasharray='{}'",
                                        colour, s < kColours.size() ? "none" : "5 3");
    std::string points;
    for (size_t i = 0; i < labels.size(); ++i) {
      if (series[s].values[i] == 0) continue;
      points += fmt::format("{:.1f},{:.1f} ", x_of(i), y_of(series[s].values[i]));
      out += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='3' fill='{}'/>\n", x_of(i),
                         y_of(series[s].values[i]), colour);
    }
    const double legend = kTop + 22 * static_cast<double>(s);
    out += fmt::format("<polyline points='{}' {}/>\n<path d='M{} {}h24' {}/>\n", points, pen, kRight + 16,
                       legend, pen);
    out += text_at(kRight + 46, legend + 4, series[s].name, "");
  }
  return out + "</svg>\n";
}

}  // namespace nibblas::bench
