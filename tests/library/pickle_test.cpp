#include "codecs/pickle.hpp"

#include <catch2/generators/catch_generators.hpp>

#include "codecs/pickler.hpp"
#include "fixtures.hpp"

namespace ckpt::test {
namespace {

using namespace std::string_literals;

Value unpickle(const SourcePtr& pickle, Tree& tree) {
  ByteReader in(pickle);
  return read_pickle(in, tree);
}

SourcePtr write_pickle(Value root) {
  return Pickler::pickle([root](Pickler& out) { out.write(root); });
}

Value unpickle(const std::string& bytes, Tree& tree) {
  return unpickle(memory_source("test.pkl", bytes), tree);
}

// The pickles are CPython 3.12's, of {'a': [1, -300, 2.5, None, True], 'é': (b'\xff', 'x\n')}.
TEST_CASE("every protocol gives the same value") {
  const std::string bytes = GENERATE(
      "(dp0\012Va\012p1\012(lp2\012I1\012aI-300\012aF2.5\012aNaI01\012asV\351\012p3\012(c_codecs\012encode\012p4\012(V\377\012p5\012Vlatin1\012p6\012tp7\012Rp8\012Vx\134u000a\012p9\012tp10\012s."s,
      "}q\000(X\001\000\000\000aq\001]q\002(K\001J\324\376\377\377G@\004\000\000\000\000\000\000NI01\012eX\002\000\000\000\303\251q\003(c_codecs\012encode\012q\004(X\002\000\000\000\303\277q\005X\006\000\000\000latin1q\006tq\007Rq\010X\002\000\000\000x\012q\011tq\012u."s,
      "\200\002}q\000(X\001\000\000\000aq\001]q\002(K\001J\324\376\377\377G@\004\000\000\000\000\000\000N\210eX\002\000\000\000\303\251q\003c_codecs\012encode\012q\004X\002\000\000\000\303\277q\005X\006\000\000\000latin1q\006\206q\007Rq\010X\002\000\000\000x\012q\011\206q\012u."s,
      "\200\003}q\000(X\001\000\000\000aq\001]q\002(K\001J\324\376\377\377G@\004\000\000\000\000\000\000N\210eX\002\000\000\000\303\251q\003C\001\377q\004X\002\000\000\000x\012q\005\206q\006u."s,
      "\200\004\225/\000\000\000\000\000\000\000}\224(\214\001a\224]\224(K\001J\324\376\377\377G@\004\000\000\000\000\000\000N\210e\214\002\303\251\224C\001\377\224\214\002x\012\224\206\224u."s,
      "\200\005\225/\000\000\000\000\000\000\000}\224(\214\001a\224]\224(K\001J\324\376\377\377G@\004\000\000\000\000\000\000N\210e\214\002\303\251\224C\001\377\224\214\002x\012\224\206\224u."s);
  Tree tree;
  const Value value = unpickle(bytes, tree);
  CHECK(repr(value.at("a")) == "[1, -300, 2.5, None, True]");
  CHECK(value.at("é").at(std::size_t{0}).is(Kind::bytes));
  CHECK(value.at("é").at(std::size_t{0}).text() == "\xff");
  CHECK(value.at("é").at(1).text() == "x\n");
  for (std::size_t size = 0; size < bytes.size(); ++size)
    CHECK_THROWS_AS(unpickle(bytes.substr(0, size), tree), Error);
}

TEST_CASE("a malformed pickle is an error") {
  const std::string bytes = GENERATE("."s, "0."s, "h\x05."s,
                                     "K\x01K\x02"
                                     "a."s,
                                     "t."s, "}K\x01s."s, "\xff."s, "\x80\x09N."s,
                                     "\x8e\xff\xff\xff\xff\xff\xff\xff\x7f."s, "Ix\n."s);
  Tree tree;
  CHECK_THROWS_AS(unpickle(bytes, tree), Error);
}

TEST_CASE("shared and cyclic references survive writing and copying") {
  Tree tree;
  const Value shared = tree.list();
  const Value root = tree.tuple({shared, shared});
  shared.items().push_back(root);
  Tree other;
  for (const Value again : {unpickle(write_pickle(root), other), other.copy(root)}) {
    CHECK(again.at(std::size_t{0}).identity() == again.at(1).identity());
    CHECK(again.at(1).at(std::size_t{0}).identity() == again.identity());
  }
}

TEST_CASE("depth costs no stack") {
  constexpr std::size_t kDepth = 300'000;
  Tree tree;
  Value root = tree.list();
  for (std::size_t level = 1; level < kDepth; ++level) root = tree.list({root});
  Tree other;
  std::size_t visited = 0;
  walk(other.copy(unpickle(write_pickle(root), tree)), [&](const Visit& /*at*/) { return ++visited > 0; });
  CHECK(visited == kDepth);
}

TEST_CASE("a dict keeps its order and finds keys by value, at any size") {
  const int size = GENERATE(3, 1000);
  Tree tree;
  const Value dict = tree.dict();
  for (int key = size; key > 0; --key)
    dict.dict().set(tree.tuple({Value::integer(key), tree.string("x")}), Value::integer(key));
  dict.dict().set(tree.tuple({Value::integer(size), tree.string("x")}), Value::integer(-1));
  CHECK(std::ssize(dict.dict()) == size);
  CHECK(dict.dict().begin()->value.as_integer() == -1);
  CHECK(dict.dict().find(tree.tuple({Value::integer(0), tree.string("x")})) == nullptr);
}

TEST_CASE("raised limits apply to one call of open, and to no other") {
  Checkpoint deep;
  for (int level = 0; level < 3000; ++level) deep.root = deep.tree.list({deep.root});
  const SourcePtr file = memory_source("deep.pt", saved_bytes(deep));
  CHECK_NOTHROW(open(file, {.limits = {.depth = 4000}}));
  CHECK_THROWS_WITH(open(file), ContainsSubstring("depth=2000"));
}

}  // namespace
}  // namespace ckpt::test
