#include "codecs/json.hpp"

#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/limits.hpp"

namespace ckpt {
namespace {

using Json = nlohmann::ordered_json;

class TreeBuilder final : public Json::json_sax_t {
 public:
  explicit TreeBuilder(Tree& tree) : tree_(tree) {}

  Value root() const { return root_; }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(Value::boolean(value)); }
  bool number_integer(std::int64_t value) override { return add(Value::integer(value)); }
  bool number_unsigned(std::uint64_t value) override {
    return add(std::in_range<std::int64_t>(value) ? Value::integer(static_cast<std::int64_t>(value))
                                                  : Value::real(static_cast<double>(value)));
  }
  bool number_float(double value, const std::string& /*text*/) override { return add(Value::real(value)); }
  bool string(std::string& value) override { return add(tree_.string(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return enter(tree_.dict()); }
  bool start_array(std::size_t /*size*/) override { return enter(tree_.list()); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    if (open_.back().dict().contains(name)) corrupt("the JSON has the key \"{}\" twice", name);
    key_ = tree_.string(name);
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view reason = error.what();
    corrupt("the JSON is invalid: {:.200}", printable(reason.substr(reason.find("] ") + 2)));
  }

 private:
  bool add(Value value) {
    if (open_.empty()) {
      root_ = value;
    } else if (open_.back().is(Kind::list)) {
      open_.back().items().push_back(value);
    } else {
      open_.back().dict().set(key_, value);
    }
    return true;
  }

  bool enter(Value container) {
    add(container);
    open_.push_back(container);
    require_within(&Limits::depth, open_.size(), "the nesting depth of the JSON");
    return true;
  }

  bool leave() {
    open_.pop_back();
    return true;
  }

  Tree& tree_;
  std::vector<Value> open_;
  Value key_;
  Value root_;
};

const std::string& utf8_of(Value value) {
  if (!is_utf8(value.text())) unsupported("\"{}\" is not UTF-8, so JSON cannot hold it", value.text());
  return value.text();
}

Json convert(Value value) {
  switch (value.kind()) {
    case Kind::none: return nullptr;
    case Kind::boolean: return value.as_bool();
    case Kind::integer: return value.as_integer();
    case Kind::real: return value.as_real();
    case Kind::string: return utf8_of(value);
    case Kind::dict: {
      // Appended directly: the keys are unique already, and ordered_json would search for each.
      Json::object_t object;
      object.reserve(value.dict().size());
      for (const auto& [key, item] : value.dict()) object.emplace_back(utf8_of(key), convert(item));
      return object;
    }
    default: {
      Json::array_t array;
      for (const Value item : value.items()) array.push_back(convert(item));
      return array;
    }
  }
}

}  // namespace

Value parse_json(std::string_view text, Tree& tree) {
  TreeBuilder builder(tree);
  Json::sax_parse(text, &builder);
  return builder.root();
}

std::string to_json(Value value, bool indent) {
  return indent ? convert(value).dump(2) + '\n' : convert(value).dump();
}

}  // namespace ckpt
