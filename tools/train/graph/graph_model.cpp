#include "graph/graph_model.hpp"

#include <algorithm>
#include <map>

#include "ckpt/torch.hpp"

#include "base/fail.hpp"
#include "graph/operands.hpp"
#include "graph/segments.hpp"
#include "tensor/source.hpp"

namespace trainer {
namespace {

using ckpt::pt2::Weight;

/// The weights of a model that was exported on the meta device must come from a checkpoint.
at::Tensor read_weight(const Weight& weight) {
  return ckpt::in_tensor(weight.name, [&] {
    if (weight.tensor.has_data()) return ckpt::torch::to_torch(weight.tensor);
    if (weight.kind == Weight::Kind::constant)
      usage_error(
          "the archive has no values for it, and no checkpoint can supply them; build the model on the CPU "
          "before you export it");
    return at::zeros(weight.tensor.shape(), scalar_type_of(weight.tensor.dtype()));
  });
}

void require_fit(const at::Tensor& given, const ckpt::pt2::Input& input,
                 std::map<std::string, std::int64_t>& symbols) {
  const at::ScalarType dtype = scalar_type_of(input.example.dtype());
  bool fits = given.scalar_type() == dtype && given.dim() == std::ssize(input.dimensions);
  for (std::size_t index = 1; fits && index < input.dimensions.size(); ++index) {
    const auto& [least, most, symbol] = input.dimensions[index];
    const std::int64_t size = given.sizes()[index];
    fits = least <= size && size <= most &&
           (symbol.empty() || symbols.emplace(symbol, size).first->second == size);
  }
  if (fits) return;
  const ckpt::Shape& shape = input.example.shape();
  usage_error("the graph's input \"{}\" was exported for samples like {} {}, but a sample is {} {}",
              input.name, c10::toString(dtype), ckpt::shape_text({shape.begin() + 1, shape.end()}),
              c10::toString(given.scalar_type()), ckpt::shape_text(given.sizes().slice(1).vec()));
}

class GraphModel final : public Model {
 public:
  GraphModel(ExportedModelPtr exported, BatchNormSync sync) : Model(sync), exported_(std::move(exported)) {
    const ckpt::pt2::Program& program = exported_->program();
    const std::set<Variable> counters = ckpt::pt2::batch_counters(program);
    for (const ckpt::pt2::Node& node : program.nodes)
      calls_.emplace_back(node, ckpt::pt2::counts_a_batch(node, counters));
    for (const std::string& name : program.modules) module_named(name);
    add_weights(program.weights);
    for (const ckpt::pt2::Input& input : program.inputs) {
      if (std::ranges::count(exported_->feeds(), &input, &Feed::input) == 0)
        fixed_.emplace(input.variable, ckpt::torch::to_torch(input.example));
    }
    add_layers();
  }

 private:
  torch::nn::Module& module_named(const std::string& name) {
    torch::nn::Module* module = this;
    for (std::size_t start = 0; start < name.size();) {
      const std::size_t end = std::min(name.find('.', start), name.size());
      std::shared_ptr<torch::nn::Module>& child = modules_[{module, name.substr(start, end - start)}];
      if (!child)
        child =
            module->register_module(name.substr(start, end - start), std::make_shared<torch::nn::Module>());
      module = child.get();
      start = end + 1;
    }
    return *module;
  }

  void add_weights(const std::vector<Weight>& weights) {
    std::vector<ckpt::NamedTensor> named;
    for (const Weight& weight : weights) named.push_back({weight.name, weight.tensor});
    const std::vector<std::size_t> firsts = ckpt::first_of_ties(named);
    for (std::size_t index = 0; index < weights.size(); ++index) {
      const Weight& weight = weights[index];
      const at::Tensor tensor = firsts[index] == index
                                    ? read_weight(weight)
                                    : fixed_.at(weights[firsts[index]].variable).toTensor();
      fixed_.emplace(weight.variable, tensor);
      if (weight.kind == Weight::Kind::constant) continue;
      const std::size_t dot = weight.name.rfind('.');
      torch::nn::Module& owner = module_named(dot == std::string::npos ? "" : weight.name.substr(0, dot));
      if (weight.kind == Weight::Kind::parameter) {
        owner.register_parameter(weight.name.substr(dot + 1), tensor, weight.requires_grad);
      } else {
        owner.register_buffer(weight.name.substr(dot + 1), tensor);
      }
    }
  }

  void add_layers() {
    std::vector<Variable> inputs;
    for (const Feed& feed : exported_->feeds()) inputs.push_back(feed.input->variable);
    const ckpt::pt2::Traits& traits = exported_->traits();
    std::vector<Variable> outputs;
    if (traits.prediction) outputs.push_back(traits.prediction->variable);
    if (traits.loss_targets) outputs.push_back(*traits.loss_targets);
    if (traits.loss) outputs.push_back(traits.loss->variable);

    add_layer({.apply = [this](const Values& batch) { return checked(batch); }});
    for (Segment& segment : cut_into_segments(exported_->program(), calls_, inputs, outputs)) {
      std::vector<at::Tensor> parameters;
      for (const Variable variable : segment.parameters) {
        const at::Tensor& parameter = fixed_.at(variable).toTensor();
        if (std::ranges::none_of(parameters, [&](const at::Tensor& tied) { return tied.is_same(parameter); }))
          parameters.push_back(parameter);
      }
      add_layer({std::move(parameters), [this, segment = std::move(segment)](const Values& values) {
                   return run(segment, values);
                 }});
    }
    if (!traits.loss) return;
    add_layer({.apply = [&traits](const Values& found) {
      return Values{traits.prediction ? found.front() : c10::IValue(),
                    traits.loss_targets ? found[found.size() - 2] : c10::IValue(), found.back()};
    }});
  }

  [[nodiscard]] Values checked(const Values& batch) const {
    std::map<std::string, std::int64_t> symbols;
    for (std::size_t index = 0; const Feed& feed : exported_->feeds()) {
      const at::Tensor& given = batch[index++].toTensor();
      exported_->require_batch_of(given.size(0));
      require_fit(given, *feed.input, symbols);
      if (feed.twin && !given.equal(batch[*feed.twin].toTensor()))
        usage_error(
            "{0}: the graph was exported with one tensor for both \"{1}\" and \"{2}\", so it cannot take "
            "different ones; export it with a clone() for \"{2}\"",
            exported_->name(), exported_->feeds()[*feed.twin].name, feed.name);
    }
    return batch;
  }

  Values run(const Segment& segment, const Values& inputs) {
    Frame frame{.model = this, .fixed = &fixed_};
    for (std::size_t index = 0; const Variable variable : segment.inputs) {
      const c10::IValue& input = inputs[index++];
      // Activation checkpointing runs a segment twice on the same inputs.
      frame.computed.emplace(variable,
                             segment.written_inputs.contains(variable) ? input.toTensor().clone() : input);
    }
    for (const Segment::Step& step : segment.steps) {
      step.call->run(frame);
      for (const Variable variable : step.last_reads) frame.computed.erase(variable);
    }

    Values outputs;
    for (const Variable variable : segment.outputs) {
      c10::IValue& output = outputs.emplace_back(frame.at(variable));
      // FSDP frees the parameters after the segment, and a view of one would dangle.
      const auto is_viewed = [&](Variable parameter) { return output.isAliasOf(fixed_.at(parameter)); };
      if (output.isTensor() && std::ranges::any_of(segment.parameters, is_viewed))
        output = output.toTensor().clone();
    }
    return outputs;
  }

  ExportedModelPtr exported_;
  std::vector<Call> calls_;
  Variables fixed_;
  /// By their parents and their own names.
  std::map<std::pair<const void*, std::string>, std::shared_ptr<torch::nn::Module>> modules_;
};

}  // namespace

std::shared_ptr<Model> make_graph_model(const ExportedModelPtr& exported, BatchNormSync sync) {
  return ckpt::in_file(exported->name(), [&] { return std::make_shared<GraphModel>(exported, sync); });
}

}  // namespace trainer
