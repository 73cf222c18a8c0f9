// How a command declares its arguments. CLI11 is slow to compile, so only command.cpp includes it.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace nibblas::cli {

class Report;

// Each variable must live as long as the program. What it holds beforehand is its default.
class Command {
 public:
  explicit Command(CLI::App& app) : app_(app) {}

  // A name without dashes is positional.
  void required(const std::string& name, std::string& value, const std::string& help);
  // T is std::string or int; or a vector of strings, for an option that may be repeated.
  template <class T>
  void option(const std::string& name, T& value, const std::string& help);
  void choice(const std::string& name, std::string& value, const std::vector<std::string>& choices,
              const std::string& help);
  void flag(const std::string& name, bool& value, const std::string& help);

  // Adds --json. The action fills the report, which is then printed; it throws to give up without one.
  void run(std::function<void(Report&)> action);

 private:
  CLI::App& app_;
};

class Program {
 public:
  Program();
  ~Program();

  Command add(const std::string& name, const std::string& help);

  // Returns the exit status: 0, 1 for a failure, or 2 for a wrong command line.
  int run(int argc, char** argv);

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace nibblas::cli
