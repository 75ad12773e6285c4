// Every command that writes, in a store in memory, on a thread that the kernel keeps from all files.
#include <future>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/fail.hpp"
#include "commands/average.hpp"
#include "commands/convert.hpp"
#include "commands/diff.hpp"
#include "commands/export.hpp"
#include "commands/hash.hpp"
#include "commands/inspect.hpp"
#include "commands/pack.hpp"
#include "commands/publish.hpp"
#include "commands/recover.hpp"
#include "commands/rename.hpp"
#include "commands/reshard.hpp"
#include "commands/transfer.hpp"
#include "fixtures.hpp"
#include "io/file_set.hpp"
#include "memory_store.hpp"

namespace ckpt::test {
namespace {

using namespace commands;

/// qemu-user has no seccomp, since a filter would block its own system calls.
bool can_forbid_files() {
  return ::prctl(PR_GET_SECCOMP) >= 0;
}

/// From now on, every system call that takes a file's name fails for this thread and for those that it
/// starts.
void forbid_files() {
  std::vector<long> calls = {SYS_openat, SYS_newfstatat, SYS_mkdirat,    SYS_unlinkat,
                             SYS_linkat, SYS_renameat2,  SYS_readlinkat, SYS_getcwd};
#ifdef SYS_open
  calls.insert(calls.end(),
               {SYS_open, SYS_stat, SYS_lstat, SYS_mkdir, SYS_unlink, SYS_link, SYS_rename, SYS_readlink});
#endif
  std::vector<sock_filter> program = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const long call : calls) {
    program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(call), 0, 1));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
  }
  program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog filter{static_cast<std::uint16_t>(program.size()), program.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
    fail_errno({}, "forbid files");
}

void without_files(const std::function<void()>& work) {
  std::async(std::launch::async, [&] {
    if (can_forbid_files()) forbid_files();
    work();
  }).get();
}

struct InMemory {
  InMemory() {
    const std::string whole = saved_bytes(adam_checkpoint(3, 1000));
    store->put("in.pt", whole);
    store->put("other.pt", saved_bytes(adam_checkpoint(3, 1000, 3)));
    store->put("cut.pt", whole.substr(0, whole.size() / 2));
    store->put("model/config.json", "{}");
    store->put("base/config.json", R"({"model_type": "custom"})");
    Checkpoint run = open(at("in.pt"));
    reshard(run, at("shards"), {.world_size = 2});
    pack(at("shards"), at("shards.ckz"));
  }

  [[nodiscard]] Location at(const std::string& name) const { return {store, name}; }

  [[nodiscard]] std::map<std::string, std::string> versions() const {
    std::map<std::string, std::string> found;
    for (const auto& [name, file] : file_set_at(at("/")).files) found.emplace(name, version_of(at(name)));
    return found;
  }

  std::shared_ptr<MemoryStore> store = std::make_shared<MemoryStore>();
};

struct Writing {
  std::string command;
  /// Returns the checkpoint that it wrote, or else its page.
  std::function<std::string(const InMemory&)> run;
};

template <typename Request>
std::string written(const Request& request, std::string output) {
  std::ignore = run(request);
  return output;
}

std::string renamed(const InMemory& m, decltype(RenameRequest::rule) rule) {
  return written(RenameRequest{.input = m.at("in.pt"), .rule = std::move(rule), .output = {m.at("out")}},
                 "out");
}

std::string resharded(const InMemory& m, ShardLayout layout) {
  return written(
      ReshardRequest{
          .input = m.at("in.pt"), .output = m.at("out"), .options = {.layout = layout, .world_size = 2}},
      "out");
}

std::vector<Writing> writing_commands() {
  using M = const InMemory&;
  return {
      {"strip-prefix", [](M m) { return renamed(m, StripOptions()); }},
      {"add-prefix", [](M m) { return renamed(m, AddPrefixOptions()); }},
      {"rename", [](M m) { return renamed(m, RenameOptions{{{"^", "module."}}}); }},
      {"in place",
       [](M m) {
         return written(RenameRequest{.input = m.at("in.pt"), .rule = AddPrefixOptions()}, "in.pt");
       }},
      {"consolidate",
       [](M m) { return written(ConvertRequest{.input = m.at("shards"), .output = {m.at("out")}}, "out"); }},
      {"convert",
       [](M m) {
         return written(ConvertRequest{.input = m.at("in.pt"), .output = {m.at("out.safetensors")}},
                        "out.safetensors");
       }},
      {"convert to a Hub folder",
       [](M m) {
         return written(ConvertRequest{.input = m.at("in.pt"),
                                       .output = {m.at("model"), 5000, {.format = OutputFormat::hub}}},
                        "model");
       }},
      {"reshard to dcp", [](M m) { return resharded(m, ShardLayout::dcp); }},
      {"reshard to deepspeed", [](M m) { return resharded(m, ShardLayout::deepspeed); }},
      {"reshard to zero", [](M m) { return resharded(m, ShardLayout::zero); }},
      {"export",
       [](M m) {
         return written(
             ExportRequest{
                 .input = m.at("shards"), .output = m.at("out"), .options = {.base_model = m.at("base")}},
             "out");
       }},
      {"transfer",
       [](M m) {
         return written(
             TransferRequest{.input = m.at("in.pt"), .fresh = m.at("in.pt"), .output = {m.at("out")}}, "out");
       }},
      {"average",
       [](M m) {
         return written(AverageRequest{.inputs = {m.at("in.pt"), m.at("shards")}, .output = {m.at("out")}},
                        "out");
       }},
      {"recover",
       [](M m) {
         return written(
             RecoverRequest{.input = m.at("cut.pt"), .fill_from = m.at("in.pt"), .output = {m.at("out")}},
             "out");
       }},
      {"publish",
       [](M m) {
         return run(PublishRequest{
                        .input = m.at("shards"), .folder = m.at("out"), .options = {.name = "net"}})
             .published.files.at(0)
             .name;
       }},
      {"pack",
       [](M m) {
         return written(
             PackRequest{
                 .input = m.at("in.pt"), .output = m.at("out"), .options = {.bases = {m.at("other.pt")}}},
             "out");
       }},
      {"unpack",
       [](M m) {
         return written(PackRequest{PackRequest::Direction::unpack, m.at("shards.ckz"), m.at("out")}, "out");
       }},
      {"inspect",
       [](M m) {
         return written(InspectRequest{.input = m.at("shards"), .page = PageRequest{m.at("page.html")}},
                        "page.html");
       }},
      {"diff",
       [](M m) {
         return written(
             DiffRequest{
                 .first = m.at("in.pt"), .second = m.at("other.pt"), .page = PageRequest{m.at("page.html")}},
             "page.html");
       }},
  };
}

std::string digest_at(const Location& location) {
  return std::get<HashedWeights>(run(HashRequest{.inputs = {location}, .weights = true}).events.at(0))
      .digest.digest;
}

TEST_CASE("a thread that is kept from files cannot open one") {
  if (!can_forbid_files()) SKIP("there is no seccomp, so the next test cannot see whether files are touched");
  CHECK_NOTHROW(file_at("/proc/version"));
  CHECK_THROWS_WITH(without_files([] { std::ignore = file_at("/proc/version"); }),
                    ContainsSubstring("not permitted"));
}

TEST_CASE("every writing command works in memory, and touches no file") {
  const Writing writing = GENERATE(from_range(writing_commands()));
  INFO(writing.command);
  const InMemory memory;
  const std::string expected = digest_at(memory.at("in.pt"));
  const auto before = memory.versions();
  std::string output;
  without_files([&] { output = writing.run(memory); });
  CHECK(memory.versions() != before);
  if (output.ends_with(".html")) {
    CHECK_THAT(text_or_nothing(memory.at(output)), ContainsSubstring("layer2.weight"));
  } else {
    CHECK(digest_at(memory.at(output)) == expected);
  }
}

TEST_CASE("every writing command leaves the store as it was when a write fails") {
  const Writing writing = GENERATE(from_range(writing_commands()));
  INFO(writing.command);
  const InMemory memory;
  const auto before = memory.versions();
  std::int64_t writes = 0;
  for (; memory.store->writes_left = writes, kind_thrown_by([&] { writing.run(memory); }) == ErrorKind::io;
       ++writes)
    REQUIRE(memory.versions() == before);
  CHECK(writes > 0);
  CHECK(memory.versions() != before);
}

}  // namespace
}  // namespace ckpt::test
