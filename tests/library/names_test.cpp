#include "fixtures.hpp"
#include "ops/sums.hpp"

namespace ckpt::test {
namespace {

TEST_CASE("a glob fits whole levels anywhere in a path, unless it starts at the root") {
  const auto matches = [](const std::string& glob, std::string_view path) {
    return Filter{.include = {glob}}.keeps(path);
  };
  CHECK(matches("fc.*", "model/fc.weight"));
  CHECK(matches("optimizer", "optimizer/state/0/step"));
  CHECK(matches("layers.[0-3].?", "layers.2.w"));
  CHECK(matches("/model/*.bias", "model/head/fc.bias"));
  CHECK_FALSE(matches("fc", "model/fc.weight"));
  CHECK_FALSE(matches("/state", "optimizer/state"));
}

TEST_CASE("a renaming that collides changes nothing") {
  Checkpoint checkpoint = training_checkpoint(1);
  const Value other = checkpoint.tree.dict();
  for (const char* key : {"_orig_mod.a.weight", "a.weight"})
    checkpoint.tree.set(other, key, checkpoint.tree.tensor(counting_tensor({1})));
  checkpoint.tree.set(checkpoint.root, "other", other);
  const std::string before = saved_bytes(checkpoint);
  CHECK_THROWS_WITH(strip_prefix(checkpoint), ContainsSubstring("would both become"));
  CHECK(saved_bytes(checkpoint) == before);
}

TEST_CASE("adding a prefix and stripping it gives the same bytes") {
  Checkpoint checkpoint = training_checkpoint(1);
  strip_prefix(checkpoint);
  CHECK(value_at(checkpoint.root, "optimizer/param_groups/0/params/0").is_string("fc.weight"));
  const std::string plain = saved_bytes(checkpoint);
  add_prefix(checkpoint);
  CHECK(saved_bytes(checkpoint) != plain);
  strip_prefix(checkpoint);
  CHECK(saved_bytes(checkpoint) == plain);
}

TEST_CASE("printable escapes control characters and broken UTF-8, and nothing else") {
  CHECK(printable("a\x1b[2J\xff é") == "a\\x1b[2J\\xff é");
}

TEST_CASE("lists of sums may have comments, capitals and Windows line ends") {
  const SumList list = parse_sums("# release\r\n" + std::string(64, 'A') + " *a b\r\nnonsense\n");
  REQUIRE(list.sums.size() == 1);
  CHECK(list.sums[0].digest == std::string(64, 'a'));
  CHECK(list.sums[0].name == "a b");
  CHECK(list.malformed_lines == std::vector<std::size_t>{3});
}

}  // namespace
}  // namespace ckpt::test
