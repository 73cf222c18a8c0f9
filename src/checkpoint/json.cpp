#include "checkpoint/json.h"

#include <array>
#include <utility>
#include <vector>

#include "checkpoint/text.h"

namespace nibblas::checkpoint {
namespace {

using TakeMember = std::function<void(const std::string&, const Json&)>;

// Builds values from the parser's events, and stops at the first limit that is passed.
class Builder final : public Json::json_sax_t {
 public:
  Builder(const std::string& subject, TakeMember take) : subject_(subject), take_(std::move(take)) {}

  Json parse(std::string_view text) {
    if (text.size() > kMaxJsonBytes) refuse("is ", text.size(), " bytes long; the limit is ", kMaxJsonBytes);
    if (text.empty()) refuse("is empty");
    // The parser would take a NUL for the end of the text.
    if (text.find('\0') != std::string_view::npos) refuse("is not UTF-8 text (UTF-16?); save it as UTF-8");
    Json::sax_parse(text, this);
    return std::move(root_);
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return add(Json::object()); }
  bool start_array(std::size_t /*size*/) override { return add(Json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& key) override {
    if (take_ && open_.back()->contains(key)) refuse("has the key ", quote(key), " twice");
    key_ = key;
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view message = error.what();
    refuse("is not valid JSON: ", printable(message.substr(message.find(' ') + 1, 200)));
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(ErrorKind::file, subject_, ' ', parts...);
  }

  bool add(Json value) {
    if (++values_ > kMaxJsonValues) refuse("holds more values than the limit of ", kMaxJsonValues);
    if (open_.empty() && !value.is_object()) refuse("is not a JSON object");
    Json* slot = &root_;
    if (!open_.empty())
      slot = open_.back()->is_array() ? &open_.back()->emplace_back() : &(*open_.back())[key_];
    *slot = std::move(value);
    open_.push_back(slot);
    if (!slot->is_structured()) return close();
    if (open_.size() > kMaxJsonDepth) refuse("is nested deeper than the limit of ", kMaxJsonDepth, " levels");
    return true;
  }

  bool close() {
    open_.pop_back();
    if (take_ && open_.size() == 1) {
      take_(root_.begin().key(), root_.front());
      root_.clear();
      values_ = 0;
    }
    return true;
  }

  const std::string& subject_;
  TakeMember take_;
  Json root_;
  std::vector<Json*> open_;
  std::string key_;
  std::size_t values_ = 0;
};

// Python writes these, and real configs hold them. They travel through the parser as marked strings.
constexpr std::array<std::string_view, 3> kPythonNumbers{"NaN", "Infinity", "-Infinity"};

std::string marked(std::string_view number) { return concat("\"\\u0000", number, '"'); }

std::string mark_python_numbers(std::string_view text) {
  std::string result;
  bool in_string = false;
  while (!text.empty()) {
    std::string_view token = text.substr(0, in_string && text[0] == '\\' ? 2 : 1);
    for (const std::string_view number : kPythonNumbers) {
      if (!in_string && text.starts_with(number)) token = number;
    }
    if (token == "\"") in_string = !in_string;
    if (token.size() > 2) {
      result += marked(token);
    } else {
      result += token;
    }
    text.remove_prefix(token.size());
  }
  return result;
}

}  // namespace

void parse_members(std::string_view text, const std::string& subject, const TakeMember& take) {
  Builder(subject, take).parse(text);
}

Json parse_document(std::string_view text, const std::string& subject) {
  const auto holds = [text](std::string_view word) { return text.find(word) != std::string_view::npos; };
  Builder builder(subject, nullptr);
  if (text.size() > kMaxJsonBytes || !(holds("NaN") || holds("Infinity"))) return builder.parse(text);
  return builder.parse(mark_python_numbers(text));
}

std::string format_document(const Json& document) {
  std::string text = document.dump(2);
  for (const std::string_view number : kPythonNumbers) {
    const std::string mark = marked(number);
    std::string restored;
    std::size_t done = 0;
    for (std::size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, done)) {
      restored.append(text, done, at - done).append(number);
      done = at + mark.size();
    }
    text = restored.append(text, done);
  }
  return text + "\n";
}

const Json& member(const Json& object, const std::string& key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

std::string string_member(const Json& object, const std::string& key) {
  const Json& value = member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace nibblas::checkpoint
