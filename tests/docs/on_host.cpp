// Calls the manual's whole C++ examples, which test_manual.py puts in examples.h.
#include <array>

#include "examples.h"

int main() {
  std::array<float, 2 * 16> x{};
  std::array<float, 3 * 16> w{};
  x[0] = 1, x[16] = 2;
  w[0] = 2688, w[16] = -1344, w[32] = 6;
  std::array<float, 2 * 3> d{};
  linear(x.data(), w.data(), d.data(), 2, 3, 16);
  return d == std::array<float, 6>{2688, -1344, 6, 5376, -2688, 12} ? 0 : 1;
}
