#include <array>
#include <csignal>
#include <exception>
#include <new>

#include <sys/resource.h>

#include "parse.hpp"
#include "signals.hpp"

namespace ckpt::cli {
namespace {

void prepare_process() {
  // A file size limit should be an error that we can clean up after.
  std::signal(SIGXFSZ, SIG_IGN);
  // The library gets by with few descriptors, but is quicker when every shard can stay open.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

Exit run(std::span<char*> words) {
  const std::array commands = {inspect_command(), strip_prefix_command(), add_prefix_command(),
                               rename_command(),  consolidate_command(),  convert_command(),
                               average_command(), diff_command(),         hash_command(),
                               check_command(),   publish_command()};
  const Invocation invocation = parse(words, commands);
  Console console(invocation.settings);
  console.verbatim(invocation.answer);
  const Exit exit = invocation.command == nullptr ? Exit::yes : invocation.command->run(console);
  console.flush();
  return exit;
}

}  // namespace
}  // namespace ckpt::cli

int main(int argc, char** argv) {
  using namespace ckpt::cli;
  prepare_process();
  Exit exit = Exit::trouble;
  try {
    exit = run({argv, static_cast<std::size_t>(argc)});
  } catch (const std::bad_alloc&) {
    Console().error("out of memory");
  } catch (const std::exception& error) {
    Console().error(error.what());
  }
  raise_deferred_signal();
  return static_cast<int>(exit);
}
