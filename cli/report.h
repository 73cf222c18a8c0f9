// What a command prints. All text is escaped on its way out, so names from files can go in as they are.
#pragma once

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace nibblas::cli {

using Json = nlohmann::ordered_json;

// The same facts twice: `json` for --json, and lines for people.
class Report {
 public:
  using Row = std::vector<std::string>;

  Json json = Json::object();

  void line(std::string_view text = {});
  // Indented, with the columns lined up.
  void table(std::vector<Row> rows);
  // Goes to stderr, and to the JSON's "notes".
  void note(const std::string& text) { notes_.insert(text); }
  // Makes the command fail, after the report is printed.
  void fail(const std::string& message) { failure_ = message; }

  void print(bool as_json);

 private:
  std::string text_;
  std::set<std::string> notes_;
  std::string failure_;
};

void print_error(std::string_view message);

// "1 layer", "2 layers".
std::string counted(std::size_t count, std::string_view noun);

}  // namespace nibblas::cli
