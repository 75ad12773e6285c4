#include "formats/pt2/graph_reader.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <utility>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/pt2/operators.hpp"
#include "formats/pt2/records.hpp"

namespace ckpt::pt2 {
namespace {

constexpr std::string_view kGradientRegion = "torch.ops.higher_order.wrap_with_set_grad_enabled";
constexpr std::string_view kAutocastRegion = "torch.ops.higher_order.wrap_with_autocast";

/// Each kind of list, and the kind of its items.
constexpr auto kListKinds = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"as_tensors", "as_tensor"},
     {"as_optional_tensors", "as_optional_tensor"},
     {"as_ints", "as_int"},
     {"as_floats", "as_float"},
     {"as_bools", "as_bool"},
     {"as_strings", "as_string"},
     {"as_sym_ints", "as_sym_int"},
     {"as_sym_floats", "as_sym_float"},
     {"as_sym_bools", "as_sym_bool"}});

/// JSON has no infinity and no NaN, so the schema writes them as strings.
double real_in(Value number) {
  using Limits = std::numeric_limits<double>;
  if (number.is_string("Infinity")) return Limits::infinity();
  if (number.is_string("-Infinity")) return -Limits::infinity();
  return number.is_string("NaN") ? Limits::quiet_NaN() : number.as_real();
}

MemoryFormat memory_format_numbered(std::int64_t number) {
  if (number < 1 || number > 1 + static_cast<std::int64_t>(MemoryFormat::preserve))
    unsupported("the graph has the unknown memory format {}", number);
  return static_cast<MemoryFormat>(number - 1);
}

void collect_refused(Value graph, std::set<std::string>& refused) {
  for (const Value node : graph.at("nodes").items()) {
    const std::string& target = node.at("target").text();
    if (target != kGradientRegion && target != kAutocastRegion && !allowed_call(target))
      refused.insert(target);
    for (const Value input : node.at("inputs").items()) {
      if (const Value nested = input.at("arg").get("as_graph"); !nested.is_none())
        collect_refused(nested.at("graph"), refused);
    }
  }
}

}  // namespace

Variable GraphReader::define(const std::string& name) {
  const Variable variable{program_->variables++};
  scope_.insert_or_assign(name, Operand{variable});
  return variable;
}

void GraphReader::read_nodes(Value graph) {
  std::set<std::string> refused;
  collect_refused(graph, refused);
  if (!refused.empty())
    unsupported("the graph calls {}, which {} not on the list of pure tensor operators that may run",
                list_some(std::vector(refused.begin(), refused.end()), 12),
                refused.size() == 1 ? "is" : "are");
  for (const Value node : graph.at("nodes").items()) read_node(node, {});
}

Operand GraphReader::operand(Value argument) {
  return operand(argument, Use::read);
}

Operand GraphReader::operand(Value argument, Use use) {
  const auto& [kind, content] = choice_in(argument);
  return element(kind.text(), content, use);
}

Operand GraphReader::element(std::string_view kind, Value content, Use use) {
  if (const auto* list =
          std::ranges::find(kListKinds, kind, &std::pair<std::string_view, std::string_view>::first);
      list != kListKinds.end()) {
    Operand::List items;
    for (const Value item : content.items()) items.push_back(element(list->second, item, use));
    return {std::move(items)};
  }
  if (kind == "as_tensor") return named(content.at("name").text(), use);
  if (kind == "as_name") return named(content.text(), use);
  if (kind.starts_with("as_sym_") || kind == "as_optional_tensor") return operand(content, use);
  if (kind == "as_none") return {};
  if (kind == "as_bool") return {content.as_bool()};
  if (kind == "as_int") return {content.as_integer()};
  if (kind == "as_float") return {real_in(content)};
  if (kind == "as_complex") return {std::complex(real_in(content.at("real")), real_in(content.at("imag")))};
  if (kind == "as_string") return {content.text()};
  if (kind == "as_scalar_type") return {dtype_numbered(content.as_integer())};
  if (kind == "as_memory_format") return {memory_format_numbered(content.as_integer())};
  if (kind == "as_device") return {AnyDevice()};
  if (kind == "as_layout" && content.as_integer() == kStridedLayout) return {DenseLayout()};
  unsupported("the graph has an argument of the kind {} with the value {}, which is not supported", kind,
              repr(content));
}

Operand GraphReader::named(const std::string& name, Use use) {
  if (use == Use::define) return {define(name)};
  const auto found = scope_.find(name);
  if (found == scope_.end()) corrupt("the graph reads \"{}\" before anything has computed it", name);
  return found->second;
}

void GraphReader::read_node(Value node, const Region& region) {
  const std::string& target = node.at("target").text();
  std::optional<Node> call = allowed_call(target);
  if (!call) {
    inline_region(node, region, target == kAutocastRegion);
    return;
  }
  call->region = region;
  for (const Value input : node.at("inputs").items())
    call->arguments.push_back({input.at("name").text(), operand(input.at("arg"))});
  for (const Value output : node.at("outputs").items()) call->results.push_back(operand(output, Use::define));
  program_->nodes.push_back(std::move(*call));
}

/// The arguments are the region's settings, its graph, and then that graph's inputs.
void GraphReader::inline_region(Value node, Region region, bool is_autocast) {
  const Value inputs = node.at("inputs");
  const auto setting = [&](std::size_t index, std::string_view kind) {
    return inputs.at(index).at("arg").at(kind);
  };
  if (!is_autocast) {
    region.has_gradients = setting(0, "as_bool").as_bool();
  } else if (const bool is_enabled = setting(2, "as_bool").as_bool();
             !is_enabled || setting(0, "as_string").is_string("cpu")) {
    region.has_autocast = is_enabled;
    if (is_enabled) region.autocast_dtype = dtype_numbered(setting(1, "as_scalar_type").as_integer());
  }
  const std::size_t settings = is_autocast ? 4 : 1;
  const Value graph = setting(settings, "as_graph").at("graph");

  Operand::List values;
  for (std::size_t index = settings + 1; index < inputs.items().size(); ++index)
    values.push_back(operand(inputs.at(index).at("arg")));
  Scope outer = std::exchange(scope_, {});
  bind(graph.at("inputs").items(), values);
  for (const Value inner : graph.at("nodes").items()) read_node(inner, region);
  values.clear();
  for (const Value output : graph.at("outputs").items()) values.push_back(operand(output));
  scope_ = std::move(outer);

  const std::vector<Value>& results = node.at("outputs").items();
  // A region that returns nothing has one None for its result.
  if (!values.empty()) bind(results, values);
}

void GraphReader::bind(const std::vector<Value>& arguments, const Operand::List& values) {
  if (arguments.size() != values.size())
    corrupt("a nested graph has {} values where {} were expected", values.size(), arguments.size());
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const Value content = choice_in(arguments[index]).value;
    const Value name = content.get("name").is_none() ? content.get("as_name") : content.get("name");
    if (name.is_none()) continue;
    if (values[index].as<Operand::List>() != nullptr)
      corrupt("a nested graph has a list for \"{}\"", name.text());
    scope_.insert_or_assign(name.text(), values[index]);
  }
}

}  // namespace ckpt::pt2
