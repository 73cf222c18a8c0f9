// Another process that keeps the card busy. The driver then stops and restores this one's kernels in
// mid-flight, which the streams of one process never make it do.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace nibblas::verify {

// It is this program again, running the test that calls keep_busy(). It sends a byte once it is busy, and
// ends when the socket closes.
class Neighbour {
 public:
  Neighbour() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw std::runtime_error("no socket pair");
    socket_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    std::array<const char*, 4> arguments{"/proc/self/exe", "--gtest_filter=Neighbour.*",
                                         "--gtest_also_run_disabled_tests"};
    const int failed = posix_spawn(&child_, arguments[0], &actions, nullptr,
                                   const_cast<char**>(arguments.data()), environment().data());
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    char byte = 0;
    if (failed != 0 || read(socket_, &byte, 1) != 1) throw std::runtime_error("the neighbour did not start");
  }
  ~Neighbour() {
    close(socket_);
    waitpid(child_, nullptr, 0);
  }
  Neighbour(const Neighbour&) = delete;
  Neighbour& operator=(const Neighbour&) = delete;

  // The neighbour's side. `work` queues some and waits for it.
  template <class Work>
  static void keep_busy(Work work) {
    char byte = 0;
    work();
    if (send(STDIN_FILENO, &byte, 1, 0) != 1) return;
    while (recv(STDIN_FILENO, &byte, 1, MSG_DONTWAIT) < 0) work();
  }

 private:
  // Without GoogleTest's settings: a shard's index would leave the neighbour no test to run.
  static std::vector<char*> environment() {
    std::vector<char*> kept;
    for (char** each = environ; *each != nullptr; ++each) {
      if (!std::string_view(*each).starts_with("GTEST_")) kept.push_back(*each);
    }
    kept.push_back(nullptr);
    return kept;
  }

  int socket_ = -1;
  pid_t child_ = 0;
};

}  // namespace nibblas::verify
