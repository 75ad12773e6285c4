#include "command.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <exception>
#include <new>

#include <malloc.h>
#include <openssl/crypto.h>
#include <sys/resource.h>

#include "parse.hpp"
#include "signals.hpp"

namespace ckpt::cli {
namespace {

void prepare_process() {
#ifdef M_MXFAST
  // A checkpoint is millions of small nodes. Merging glibc's fast bins took a fifth of the time to open one.
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread has started
  ::mallopt(M_MXFAST, 0);
  // Buffers of a few MiB come and go, and faulting their pages in anew took a third of the time to transpose
  // a matrix.
  ::mallopt(M_MMAP_THRESHOLD, 8 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 64 << 20);
  // NOLINTEND(concurrency-mt-unsafe)
#endif
  // A bundled OpenSSL would look for its configuration where it was built. SHA-256 needs none.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
  // A file size limit should be an error that we can clean up after.
  std::signal(SIGXFSZ, SIG_IGN);
  // The library gets by with few descriptors, but is quicker when every shard can stay open.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

Exit run(std::span<char*> words, std::span<const CommandPtr> commands) {
  Settings settings;
  const Invocation invocation =
      parse(std::vector<std::string>(words.begin() + 1, words.end()), commands, settings);
  Console console(settings, invocation.arguments);
  console.verbatim(invocation.answer);
  try {
    const Exit exit = invocation.command == nullptr ? Exit::yes : invocation.command->run(console);
    console.flush();
    return exit;
  } catch (const Error& error) {
    console.error(error);
    return Exit::trouble;
  }
}

}  // namespace

int run_program(std::span<char*> words, std::span<const CommandPtr> commands) {
  prepare_process();
  Exit exit = Exit::trouble;
  try {
    exit = run(words, commands);
  } catch (const std::bad_alloc&) {
    Console().error("out of memory");

  } catch (const std::exception& error) {
    Console().error(error.what());
  }
  raise_deferred_signal();
  return static_cast<int>(exit);
}

}  // namespace ckpt::cli
