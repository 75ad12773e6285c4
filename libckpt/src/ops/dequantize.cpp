#include "ckpt/dequantize.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "ckpt/walk.hpp"

#include "architectures/model_config.hpp"
#include "base/fail.hpp"
#include "io/locations.hpp"
#include "ops/block_sizes.hpp"
#include "pytorch/quantization.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/weight_kinds.hpp"
#include "tensor/numbers.hpp"
#include "tensor/source.hpp"
#include "tensor/views.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

/// The config of a folder, or the one beside a file if that is about quantization.
std::string config_text(const Provenance& provenance) {
  if (const DirectoryPtr& folder = provenance.folder) {
    if (!std::ranges::binary_search(folder->list().files, kConfigFile)) return {};
    return folder->file(kConfigFile)->read_all();
  }
  if (provenance.inputs.empty()) return {};
  const Location& input = provenance.inputs.front().location;
  if (is_folder(input)) return text_or_nothing(input / kConfigFile);
  const std::string text = is_file(input) ? text_or_nothing(parent_of(input) / kConfigFile) : "";
  return text.find("\"quantization_config\"") != std::string::npos ? text : "";
}

[[noreturn]] void refuse_scheme(std::string_view subject, std::string_view scheme) {
  if (scheme == kUnscaledFp8)
    unsupported(
        "{} is FP8, but has no scale beside it; if it never had one, cast it to another dtype instead of "
        "dequantizing it",
        subject);
  unsupported(
      "{} is quantized as {}, which cannot be dequantized; only scaled FP8 and int8, MXFP8, MXFP4 and "
      "PyTorch's quantized tensors can",
      subject, scheme);
}

bool is_instance(Value value) {
  return value.is(Kind::object) && value.mapping() == nullptr && !is_tensor_like(value);
}

/// An object's own code expects the codes that it saved.
void require_no_codes_inside(const Visit& object) {
  const Quantization quantization(object.value);
  walk(object.value, [&](const Visit& at) {
    if (at.value.is(Kind::tensor) &&
        (!at.value.tensor_object().quantizer.is_none() || quantization.covers(at.value.tensor())))
      unsupported({{Action::weights_only, "if it is the model, to dequantize its state dict"}},
                  "{} is a pickled object with quantized weights, and would not load with plain ones",
                  path_text(object.path));
    return true;
  });
}

/// Visits each value once, except for those in optimizers, in tensors and in other objects.
void walk_outside_optimizers(Value root, const std::function<void(const Visit&)>& visit) {
  std::unordered_set<const void*> passed;
  for (const Part& part : find_parts(root, Role::optimizer)) passed.insert(part.value.identity());
  walk(root, [&](const Visit& at) {
    if (at.internal || at.value.identity() == nullptr || !passed.insert(at.value.identity()).second)
      return false;
    visit(at);
    return !is_tensor_like(at.value) && !is_instance(at.value);
  });
}

class Dequantizer {
 public:
  Dequantizer(Tree& tree, const ModelConfig& config, const DequantizeOptions& options)
      : tree_(tree),
        allow_overflow_(options.allow_overflow),
        stated_(options.block_size ? std::vector{*options.block_size} : config.block_sizes()) {
    report.dtype = options.dtype.value_or(config.dtype().value_or(DType::bfloat16));
  }

  void run(Value root) {
    std::vector<Value> dicts;
    walk_outside_optimizers(root, [&](const Visit& at) {
      if (at.value.mapping() != nullptr) dicts.push_back(at.value);
      if (is_instance(at.value)) require_no_codes_inside(at);
    });
    for (const Value dict : dicts) replace_weights_in(dict);

    const Quantization left(root);
    walk_outside_optimizers(root, [&](const Visit& at) {
      if (!at.value.is(Kind::tensor)) return;
      const std::string subject = fmt::format("tensor \"{}\"", path_text(at.path));
      const DType dtype = at.value.tensor().dtype();
      if (!at.value.tensor_object().quantizer.is_none()) {
        replace_lone_tensor(at.value.tensor_object(), subject);
      } else if (left.covers(at.value.tensor())) {
        refuse_scheme(subject, "a scheme that is not known");
      } else if (is_floating_point(dtype) && element_size(dtype) == 1) {
        refuse_scheme(subject, kUnscaledFp8);
      }
    });
  }

  DequantizeReport report;

 private:
  void count(const std::string& scheme) {
    ++report.tensors;
    if (std::ranges::count(report.schemes, scheme) == 0) report.schemes.push_back(scheme);
  }

  void replace_lone_tensor(TensorObject& object, const std::string& subject) {
    const QuantizedWeight weight{.scheme = fmt::format("PyTorch {}", dtype_name(object.tensor.dtype())),
                                 .scaled = scaled_codes_of(object)};
    if (!weight.scaled) refuse_scheme(subject, weight.scheme);
    object = {.tensor = dequantized(*weight.scaled, block_shapes(std::span(&weight, 1), {}).front(),
                                    report.dtype, allow_overflow_),
              .device = object.device};
    count(weight.scheme);
  }

  /// By the keys of the codes. Weights that were tied stay so.
  std::map<std::string, Value> plain_weights(const Dict& entries,
                                             const std::vector<QuantizedWeight>& weights) {
    const std::vector<Shape> blocks = block_shapes(weights, stated_);
    std::vector<NamedTensor> codes;
    std::map<std::string, Value> plain;
    for (const QuantizedWeight& weight : weights) {
      if (!weight.scaled) refuse_scheme(fmt::format("tensor \"{}\"", weight.key), weight.scheme);
      codes.push_back({weight.key, weight.scaled->codes});
      const Tensor values = dequantized(*weight.scaled, blocks[plain.size()], report.dtype, allow_overflow_);
      const Value stored = *entries.find(weight.key);
      plain.emplace(
          weight.key,
          tree_.tensor({.tensor = weight.is_transposed ? transposed(values) : values,
                        .device = stored.is(Kind::tensor) ? stored.tensor_object().device : "cpu"}));
      count(weight.scheme);
    }
    const std::vector<std::size_t> firsts = first_of_ties(codes);
    for (std::size_t index = 0; index < weights.size(); ++index) {
      const std::optional<ScaledCodes>& own = weights[index].scaled;
      const std::optional<ScaledCodes>& first = weights[firsts[index]].scaled;
      if (firsts[index] != index && own && first && !own->zero_points && !first->zero_points &&
          own->scales.shape() == first->scales.shape() && own->scales.read_all() == first->scales.read_all())
        plain[codes[index].name] = plain.at(codes[firsts[index]].name);
    }
    return plain;
  }

  void replace_weights_in(Value dict) {
    Dict& entries = dict.dict();
    const std::vector<QuantizedWeight> weights = find_quantized_weights(entries);
    if (weights.empty()) return;
    require_readable_weights(dict, "it cannot be dequantized");
    const std::map<std::string, Value> plain = plain_weights(entries, weights);
    std::set<std::string> companions;
    for (const QuantizedWeight& weight : weights) {
      companions.insert(weight.companions.begin(), weight.companions.end());
      if (weight.name != weight.key && entries.contains(weight.name))
        unsupported("the state dict has both \"{}\" and its quantized form \"{}\"", weight.name, weight.key);
    }

    std::vector<Dict::Entry> kept;
    auto next = weights.begin();
    for (const Dict::Entry& entry : entries) {
      const std::string key = entry.key.is(Kind::string) ? entry.key.text() : "";
      if (next != weights.end() && key == next->key) {
        kept.push_back({tree_.string(next->name), plain.at(key)});
        if (!next->bias.is_none())
          kept.push_back(
              {tree_.string(next->name.substr(0, next->name.rfind('.') + 1) + "bias"), next->bias});
        ++next;
      } else if (!companions.contains(key) && !is_quantization_setting(key, entries)) {
        kept.push_back(entry);
      }
    }
    entries.assign(kept);
  }

  Tree& tree_;
  bool allow_overflow_;
  std::vector<BlockSize> stated_;
};

}  // namespace

DequantizeReport dequantize(Checkpoint& checkpoint, const DequantizeOptions& options) {
  if (options.dtype && (!is_cast_target(*options.dtype) || element_size(*options.dtype) == 1))
    bad_request("cannot dequantize to {}; choose bfloat16, float16, float32 or float64",
                dtype_name(*options.dtype));
  if (options.block_size && std::min(options.block_size->rows, options.block_size->columns) < 1)
    bad_request("a block must have at least one row and one column");
  return in_file(checkpoint.origin.name, [&] {
    const std::string text = config_text(*checkpoint.provenance);
    const ModelConfig config(text);
    if (const std::string scheme = config.unsupported_scheme(); !scheme.empty())
      refuse_scheme("the model", scheme);
    Dequantizer dequantizer(checkpoint.tree, config, options);
    dequantizer.run(checkpoint.root);
    std::erase_if(checkpoint.metadata,
                  [](const auto& entry) { return entry.first.find("quantization") != std::string::npos; });
    checkpoint.provenance->dequantized = {.input_config = text, .dtype = options.dtype};
    return std::move(dequantizer.report);
  });
}

}  // namespace ckpt
