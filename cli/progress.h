#pragma once

#include <unistd.h>

#include <cstdio>
#include <functional>
#include <string>
#include <utility>

namespace nibblas::cli {

// One line on stderr that is rewritten in place and then erased. It shows only on a terminal.
class Progress {
 public:
  explicit Progress(std::string label) : label_(std::move(label)) { draw(label_); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { draw(""); }

  // `share` is from 0 to 1.
  void show(double share) {
    const int percent = static_cast<int>(share * 100);
    if (std::exchange(percent_, percent) != percent) draw(label_ + " " + std::to_string(percent) + "%");
  }

  std::function<void(double)> callback() {
    return [this](double share) { show(share); };
  }

 private:
  void draw(const std::string& text) const {
    if (on_terminal_) std::fprintf(stderr, "\r%s\033[K", text.c_str());
  }

  std::string label_;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  int percent_ = -1;
};

}  // namespace nibblas::cli
