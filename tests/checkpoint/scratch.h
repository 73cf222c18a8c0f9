#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "nibblas/error.h"

namespace nibblas::checkpoint {

// A test with an empty folder of its own.
class Scratch : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = std::filesystem::temp_directory_path() / "nibblas-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    folder = pattern;
  }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::filesystem::path write(const std::string& name, const std::string& content) {
    std::ofstream(folder / name, std::ios::binary) << content;
    return folder / name;
  }

  std::filesystem::path folder;
};

template <class Action>
testing::AssertionResult fails_with(const std::string& cause, Action action) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string(error.what()).find(cause) != std::string::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "wanted \"" << cause << "\", got \"" << error.what() << '"';
  }
  return testing::AssertionFailure() << "wanted \"" << cause << "\", got no error";
}

}  // namespace nibblas::checkpoint
