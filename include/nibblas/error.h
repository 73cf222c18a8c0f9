#pragma once

#include <stdexcept>
#include <string>

#include "nibblas/export.h"

namespace nibblas {

/// What kind of thing went wrong.
enum class ErrorKind {
  invalid_argument,  ///< The message names the argument. No work was started.
  unavailable,       ///< This machine or this build lacks what was asked for.
  device,            ///< The CUDA runtime or driver reported a failure.
  file,              ///< A file could not be read or written, or its contents are wrong.
};

/// The exception that nibblas throws.
class NIBBLAS_API Error : public std::runtime_error {
 public:
  /// An error of the given kind; `what()` returns the message.
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  /// What kind of thing went wrong.
  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace nibblas
