#include "formats/torch/script.hpp"

#include <algorithm>
#include <map>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/modules.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

/// The quoted names on a line such as `  __buffers__ = ["mean", "var", ]`.
std::vector<std::string> listed_names(std::string_view class_body, std::string_view list) {
  std::vector<std::string> names;
  const std::size_t start = class_body.find(fmt::format("\n  {} = [", list));
  if (start == std::string_view::npos) return names;
  const std::string_view line = class_body.substr(start + 1, class_body.find('\n', start + 1) - start - 1);
  for (std::size_t open = line.find('"'); open != std::string_view::npos;) {
    const std::size_t close = line.find('"', open + 1);
    if (close == std::string_view::npos) corrupt("the TorchScript code has a malformed {} list", list);
    names.emplace_back(line.substr(open + 1, close - open - 1));
    open = line.find('"', close + 1);
  }
  return names;
}

class WeightCollector {
 public:
  WeightCollector(const TorchArchive& archive, Checkpoint& out) : archive_(archive), out_(out) {}

  void collect(Value module, const std::string& prefix, std::size_t depth) {
    require_modules_end(depth, ++modules_);
    const Value state = module.object().state.value_or(Value());
    if (!state.is(Kind::dict)) {
      unsupported("module \"{}\" restores itself with its own code; save its state_dict() from PyTorch",
                  prefix);
    }
    const std::vector<std::string>& names = *saved_names(module);
    for (const std::string& name : names) {
      if (state.get(name).is_none()) continue;
      Value weight = out_.tree.copy(state.get(name));
      if (weight.is(Kind::tensor)) weight.tensor_object().requires_grad = false;
      out_.tree.set(out_.root, prefix + name, weight);
    }
    for (const auto& [key, value] : state.dict()) {
      if (saved_names(value)) {
        collect(value, prefix + key.text() + '.', depth + 1);
      } else if (std::ranges::count(names, key.text()) == 0 && !list_tensors(value).empty()) {
        (value.is(Kind::object) ? packed_ : left_out_).push_back(prefix + key.text());
      }
    }
  }

  /// The parameters and then the buffers of the value's class; nullopt unless it is a module.
  const std::optional<std::vector<std::string>>& saved_names(Value value) {
    const bool has_class = value.is(Kind::object) && value.object().callable.is(Kind::global);
    const auto [known, is_new] =
        classes_.try_emplace(has_class ? value.object().callable.identity() : nullptr);
    if (is_new && has_class) known->second = parse_class(value.object().callable.global());
    return known->second;
  }

  const std::vector<std::string>& left_out() const { return left_out_; }
  /// Objects of C++ classes that hold tensors, as quantized layers keep their weights in.
  const std::vector<std::string>& packed() const { return packed_; }

 private:
  std::optional<std::vector<std::string>> parse_class(const Global& type) const {
    // C++ classes, such as packed quantized weights, have no code.
    if (!type.module.starts_with("__torch__") || type.module.starts_with("__torch__.torch.classes")) {
      return std::nullopt;
    }
    std::string path = type.module;
    std::ranges::replace(path, '.', '/');
    const std::string code = '\n' + archive_.read("code/" + path + ".py");
    const std::size_t start = code.find(fmt::format("\nclass {}(Module):", type.name));
    if (start == std::string::npos) return std::nullopt;
    const std::string body = code.substr(start, code.find("\nclass ", start + 1) - start);
    std::vector<std::string> names = listed_names(body, "__parameters__");
    std::ranges::move(listed_names(body, "__buffers__"), std::back_inserter(names));
    return names;
  }

  const TorchArchive& archive_;
  Checkpoint& out_;
  std::map<const void*, std::optional<std::vector<std::string>>> classes_;
  std::vector<std::string> left_out_;
  std::vector<std::string> packed_;
  std::size_t modules_ = 0;
};

}  // namespace

void read_script_weights(const TorchArchive& archive, Checkpoint& out) {
  Checkpoint modules;
  const Value root = archive.load(modules);
  WeightCollector collector(archive, out);
  if (!collector.saved_names(root))
    unsupported("the file is a TorchScript archive whose top-level object is not a module");
  out.root = out.tree.ordered_dict();
  collector.collect(root, "", 0);
  out.origin.format = Format::torchscript;
  out.origin.layout = "TorchScript (weights only)";
  out.note("a TorchScript archive opens as its state dict, without its code");
  if (!collector.left_out().empty()) {
    out.warn(fmt::format("left out tensors that are neither parameters nor buffers: {}",
                         list_some(collector.left_out())));
  }
  if (!collector.packed().empty())
    add_doubt(out, Doubt::Kind::partial,
              fmt::format("the weights of {} are inside script objects, which only PyTorch can read; save "
                          "the model's state_dict() from PyTorch",
                          list_some(collector.packed())));
  // Tracing turns each Python number into a constant of one element.
  if (archive.largest_in("constants/") > sizeof(double))
    add_doubt(out, Doubt::Kind::partial,
              "some tensors are constants in the TorchScript code, as in a frozen module, and have no names; "
              "save the model's state_dict() from PyTorch");
}

}  // namespace ckpt
