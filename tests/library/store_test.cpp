// The contract of io/store.hpp, which every store has to keep.
#include <catch2/generators/catch_generators.hpp>

#include "base/bytes.hpp"
#include "counting_store.hpp"
#include "fixtures.hpp"
#include "io/file_set.hpp"
#include "memory_store.hpp"
#include "workflows/target.hpp"

namespace ckpt::test {
namespace {

using Contents = std::map<std::string, std::string>;

Contents contents_of(const Location& folder) {
  Contents contents;
  if (!exists(folder)) return contents;
  for (const auto& [name, file] : file_set_at(folder).files)
    contents.emplace(name, file->read(0, file->size()));
  return contents;
}

/// A folder that does not exist yet, in each kind of store in turn.
struct AnyStore {
  [[nodiscard]] std::unique_ptr<Transaction> begin(WriteRules::Role role = WriteRules::Role::alone) const {
    return folder.store()->begin(folder.name(), {.name = folder.name(), .role = role});
  }

  void put(const Contents& files) const {
    const auto transaction = begin();
    for (const auto& [name, text] : files) {
      if (exists(folder / name)) transaction->supersede(name, version_of(folder / name));
      write_text(*transaction, name, text);
    }
    transaction->commit({});
  }

  [[nodiscard]] Location choose() const {
    const std::string kind = GENERATE("local", "memory", "counting");
    if (kind == "local") return scratch.path / "out";
    const auto memory = std::make_shared<MemoryStore>();
    return kind == "memory" ? Location(memory, "out")
                            : Location(std::make_shared<CountingStore>(memory), "out");
  }

  ScratchFolder scratch;
  Location folder = choose();
};

TEST_CASE("a store shows a transaction's files at its commit, and not before") {
  const AnyStore store;
  const auto transaction = store.begin();
  write_text(*transaction, "a", "first");
  write_text(*transaction, "inner/b", "second");
  transaction->create_folder("empty");
  CHECK_FALSE(exists(store.folder));
  CHECK(transaction->read_back("a")->read(1, 3) == "irs");
  const std::string version = transaction->staged().at("a");
  transaction->commit("a");
  CHECK(contents_of(store.folder) == Contents{{"a", "first"}, {"inner/b", "second"}});
  CHECK(folder_at(store.folder)->list() == Directory::Listing{{"a"}, {"empty", "inner"}});
  CHECK(version_of(store.folder / "a") == version);
}

TEST_CASE("a store tells files from folders, and names what is missing") {
  const AnyStore store;
  store.put({{"inner/a", "12345"}});
  CHECK(is_folder(store.folder / "inner"));
  CHECK(entry_at(store.folder / "inner/a").value_or(StoreEntry()).size == 5);
  CHECK(is_same_file(store.folder / "inner/a", store.folder / "inner/../inner/a"));
  CHECK(lies_inside(store.folder, store.folder / "inner/new"));
  CHECK_FALSE(lies_inside(store.folder / "inner", store.folder / "new"));
  CHECK(folder_at(store.folder)->file("inner/a")->name() == (store.folder / "inner/a").name());
  CHECK(kind_thrown_by([&] { return file_at(store.folder / "b"); }) == ErrorKind::not_found);
  CHECK(kind_thrown_by([&] { return folder_at(store.folder / "b")->list(); }) == ErrorKind::not_found);
  std::string start(8, '\0');
  CHECK(store.folder.store()->stream((store.folder / "inner/a").name())(writable_bytes_of(start)) == 5);
}

TEST_CASE("a transaction that is dropped leaves nothing") {
  const AnyStore store;
  write_text(*store.begin(), "a", "never");
  CHECK_FALSE(exists(store.folder));
  store.put({{"a", "old"}});
  write_text(*store.begin(), "b", "never");
  CHECK(contents_of(store.folder) == Contents{{"a", "old"}});
}

TEST_CASE("a commit replaces and removes what it supersedes, and keeps all else") {
  const AnyStore store;
  store.put({{"index", "old"}, {"old/shard", "old"}, {"notes", "mine"}});
  const auto transaction = store.begin();
  for (const char* name : {"index", "old/shard"})
    transaction->supersede(name, version_of(store.folder / name));
  for (const char* name : {"index", "unnamed", "spare"}) write_text(*transaction, name, "new");
  transaction->rename("unnamed", "shard");
  transaction->discard("spare");
  transaction->commit("index");
  CHECK(contents_of(store.folder) == Contents{{"index", "new"}, {"shard", "new"}, {"notes", "mine"}});
}

TEST_CASE("a commit changes nothing if a file has appeared or changed meanwhile") {
  const AnyStore store;
  store.put({{"a", "old"}});
  const auto transaction = store.begin();
  transaction->supersede("a", version_of(store.folder / "a"));
  for (const char* name : {"a", "b", "c"}) write_text(*transaction, name, "ours");
  const std::string arriving = GENERATE("a", "c");
  store.put({{arriving, "theirs"}});
  const Contents before = contents_of(store.folder);
  CHECK(kind_thrown_by([&] { transaction->commit("a"); }) ==
        (arriving == "a" ? ErrorKind::io : ErrorKind::exists));
  CHECK(contents_of(store.folder) == before);
}

TEST_CASE("a leader commits its members' files, and finds those that an earlier leader kept") {
  const AnyStore store;
  {
    const auto failing = store.begin(WriteRules::Role::leader);
    failing->keep_on_failure(true);
    write_text(*failing, "earlier", "1");
  }
  const auto leader = store.begin(WriteRules::Role::leader);
  write_text(*store.begin(WriteRules::Role::member), "member", "2");
  leader->commit({});
  CHECK(contents_of(store.folder) == Contents{{"earlier", "1"}, {"member", "2"}});
}

}  // namespace
}  // namespace ckpt::test
