#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <new>
#include <type_traits>
#include <utility>

#include "cli/report.h"
#include "nibblas/gemm.h"

namespace nibblas::cli {

void Command::required(const std::string& name, std::string& value, const std::string& help) {
  app_.add_option(name, value, help)->required();
}

template <class T>
void Command::option(const std::string& name, T& value, const std::string& help) {
  CLI::Option* added = app_.add_option(name, value, help);
  if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    added->allow_extra_args(false);  // Or it would swallow the positional arguments that follow it.
  } else {
    added->capture_default_str();
  }
}

template void Command::option(const std::string&, std::string&, const std::string&);
template void Command::option(const std::string&, int&, const std::string&);
template void Command::option(const std::string&, std::vector<std::string>&, const std::string&);

void Command::choice(const std::string& name, std::string& value, const std::vector<std::string>& choices,
                     const std::string& help) {
  app_.add_option(name, value, help)->check(CLI::IsMember(choices))->capture_default_str();
}

void Command::flag(const std::string& name, bool& value, const std::string& help) {
  app_.add_flag(name, value, help);
}

void Command::run(std::function<void(Report&)> action) {
  const auto as_json = std::make_shared<bool>(false);
  flag("--json", *as_json, "Print the report as JSON");
  app_.callback([action = std::move(action), as_json] {
    Report report;
    action(report);
    report.print(*as_json);
  });
}

Program::Program() : app_(std::make_unique<CLI::App>("NVFP4 block-scaled matrix multiplication", "nibblas")) {
  app_->set_version_flag("--version", "nibblas " + std::string(version()));
  app_->require_subcommand(0, 1);  // Requiring one would hide the name of a mistyped command.
}

Program::~Program() = default;

Command Program::add(const std::string& name, const std::string& help) {
  return Command(*app_->add_subcommand(name, help));
}

int Program::run(int argc, char** argv) {
  try {
    app_->parse(argc, argv);
    if (app_->get_subcommands().empty()) throw CLI::RequiredError("A command");
    return 0;
  } catch (const CLI::Success& help_or_version) {
    return app_->exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    print_error(std::string(error.what()) + "; see --help");
    return 2;
  } catch (const std::bad_alloc&) {
    print_error("out of memory");
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return 1;
}

}  // namespace nibblas::cli
