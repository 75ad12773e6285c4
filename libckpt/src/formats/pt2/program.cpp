#include "formats/pt2/program.hpp"

#include <algorithm>
#include <unordered_map>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/file.hpp"
#include "formats/pt2/graph_reader.hpp"
#include "formats/pt2/records.hpp"
#include "tree/bounds.hpp"

namespace ckpt::pt2 {
namespace {

constexpr std::int64_t kAtenOperatorSet = 10;

Shape example_sizes(Value sizes) {
  Shape shape;
  for (const Value size : sizes.items()) {
    const Value fixed = size.get("as_expr").is_none() ? size : size.at("as_expr").get("hint");
    shape.push_back(fixed.is_none() ? 0 : fixed.at("as_int").as_integer());
  }
  return shape;
}

Dimension dimension_of(Value size, Value ranges) {
  if (const Value fixed = size.get("as_int"); !fixed.is_none())
    return {fixed.as_integer(), fixed.as_integer(), {}};
  Dimension dimension{1, INT64_MAX, size.at("as_expr").at("expr_str").text()};
  constexpr std::string_view kLead = "Symbol('";
  if (!dimension.symbol.starts_with(kLead)) return dimension;
  const std::string name = dimension.symbol.substr(kLead.size());
  const Value range = ranges.get(name.substr(0, name.find('\'')));
  // The exporter gives every free size a minimum of 2, which PyTorch does not enforce.
  if (const Value least = range.get("min_val"); !least.is_none() && least.as_integer() > 2)
    dimension.least = least.as_integer();
  if (const Value most = range.get("max_val"); !most.is_none()) dimension.most = most.as_integer();
  return dimension;
}

class ProgramReader {
 public:
  explicit ProgramReader(const SourcePtr& file)
      : records_(file), graph_(records_.graph_module().at("graph")) {
    program_.file_name = file->name();
    if (const std::int64_t set = records_.operator_set(); set != kAtenOperatorSet)
      unsupported("the graph is for version {} of the ATen operators, but only version {} is known", set,
                  kAtenOperatorSet);
    const Value weights = records_.state_dict(tree_);
    const Value constants = records_.constants(tree_);
    apply_limits(tree_.list({weights, constants}), file->size());
    examples_ = list_tensors(records_.example_inputs().root);

    const Value signature = records_.graph_module().at("signature");
    for (const Value spec : signature.at("input_specs").items()) read_input(spec);
    add_weights(weights, /*are_constants=*/false);
    add_weights(constants, /*are_constants=*/true);
    if (!unbound_.empty())
      corrupt("the graph needs \"{}\", which the archive lacks", unbound_.begin()->first);
    reader_.read_nodes(graph_);
    for (const Value spec : signature.at("output_specs").items()) read_output(spec);
    program_.modules = records_.modules();
  }

  [[nodiscard]] Program take() { return std::move(program_); }

 private:
  void read_input(Value spec) {
    const auto& [kind, input] = choice_in(spec);
    if (kind.is_string("constant_input")) return;
    if (kind.is_string("parameter") || kind.is_string("buffer") || kind.is_string("tensor_constant")) {
      const std::string& name = input.at(kind.text() + "_name").text();
      if (!unbound_.emplace(name, reader_.define(input.at("arg").at("name").text())).second)
        corrupt("the graph's signature lists \"{}\" twice", name);
      return;
    }
    if (!kind.is_string("user_input"))
      unsupported("the graph has an input of the kind {}, which is not supported", kind.text());
    const auto& [form, content] = choice_in(input.at("arg"));
    if (form.is_string("as_tensor")) {
      read_tensor_input(content.at("name").text());
    } else if (!reader_.operand(input.at("arg")).variables().empty()) {
      unsupported("the graph has an input that is neither a tensor nor a constant");
    }
  }

  void read_tensor_input(const std::string& name) {
    const Value meta = graph_.at("tensor_values").at(name);
    const DType dtype = dtype_numbered(meta.at("dtype").as_integer());
    const Shape shape = example_sizes(meta.at("sizes"));
    const std::size_t index = program_.inputs.size();
    const bool has_example = index < examples_.size() && examples_[index].tensor.shape() == shape &&
                             examples_[index].tensor.dtype() == dtype;
    if (!has_example)
      unsupported(
          "the archive has no example for the input \"{}\"; export the model again, and leave its example "
          "inputs in place",
          name);
    Input input{.name = name, .example = examples_[index].tensor, .variable = reader_.define(name)};
    for (const Value size : meta.at("sizes").items())
      input.dimensions.push_back(dimension_of(size, records_.range_constraints()));
    program_.inputs.push_back(std::move(input));
  }

  void add_weights(Value tensors, bool are_constants) {
    for (const auto& [key, value] : tensors.dict()) {
      const std::string& name = key.text();
      const auto bound = unbound_.extract(name);
      Weight weight{.name = name,
                    .kind = Weight::Kind::constant,
                    .tensor = value.tensor(),
                    .variable = bound ? bound.mapped() : Variable{program_.variables++}};
      if (!are_constants) {
        weight.kind = records_.is_parameter(name) ? Weight::Kind::parameter : Weight::Kind::buffer;
        weight.requires_grad = weight.kind == Weight::Kind::parameter && records_.requires_grad(name);
      }
      program_.weights.push_back(std::move(weight));
    }
  }

  void read_output(Value spec) {
    const auto& [kind, output] = choice_in(spec);
    if (!kind.is_string("user_output"))
      unsupported(
          "the graph has an output of the kind {}; save it as torch.export.export returns it, without "
          "run_decompositions()",
          kind.text());
    const Value tensor = output.at("arg").get("as_tensor");
    const Operand operand = reader_.operand(output.at("arg"));
    if (tensor.is_none() || operand.as<Variable>() == nullptr) return;
    const Value meta = graph_.at("tensor_values").at(tensor.at("name").text());
    program_.outputs.push_back({*operand.as<Variable>(), dtype_numbered(meta.at("dtype").as_integer()),
                                example_sizes(meta.at("sizes"))});
  }

  Records records_;
  Value graph_;
  Tree tree_;
  Program program_;
  GraphReader reader_{program_};
  std::vector<NamedTensor> examples_;
  /// The variables of the weights that the signature names, until their tensors are found.
  std::unordered_map<std::string, Variable> unbound_;
};

}  // namespace

std::vector<Variable> Operand::variables() const {
  if (const auto* variable = as<Variable>()) return {*variable};
  std::vector<Variable> all;
  if (const auto* items = as<List>()) {
    for (const Operand& item : *items) std::ranges::copy(item.variables(), std::back_inserter(all));
  }
  return all;
}

const Operand& Node::argument(std::string_view wanted) const {
  static const Operand kNone;
  const auto found = std::ranges::find(arguments, wanted, &Argument::name);
  return found == arguments.end() ? kNone : found->operand;
}

Program read_program(const SourcePtr& file) {
  return in_file(file->name(), [&] {
    if (!starts_like_zip(head_of(*file)) || !is_exported_archive(ZipReader(file)))
      bad_request(
          "the file holds no graph; write one with torch.export.save(torch.export.export(model, "
          "example_inputs), \"model.pt2\") in PyTorch 2.9 or newer");
    return ProgramReader(file).take();
  });
}

}  // namespace ckpt::pt2
