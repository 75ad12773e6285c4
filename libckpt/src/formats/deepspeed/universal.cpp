// What ds_to_universal writes: a folder for each parameter, with a file for its weights and for each state.

#include <algorithm>
#include <functional>
#include <set>

#include "base/fail.hpp"
#include "formats/deepspeed/stage.hpp"
#include "formats/deepspeed/weights.hpp"
#include "formats/flat_state.hpp"
#include "tensor/lost.hpp"
#include "tensor/pieces.hpp"
#include "tree/paths.hpp"

namespace ckpt::deepspeed {
namespace {

constexpr std::string_view kMasterFile = "fp32.pt";

/// From stages 1 and 2 a file holds {param: tensor}, and from stage 3 a bare flat tensor.
Tensor read_shaped(const Folder& folder, const std::string& file, const Shape& shape) {
  const Checkpoint opened = folder.read(file);
  return in_file(opened.origin.name, [&] {
    const Tensor stored = (opened.root.is(Kind::tensor) ? opened.root : opened.root.at("param")).tensor();
    if (stored.numel() != element_count(shape)) {
      corrupt("the tensor in this file has the shape {}, but the model file records {}",
              shape_text(stored.shape()), shape_text(shape));
    }
    return is_lost(stored) ? lost_tensor(stored.dtype(), shape, why_lost(stored)) : reshaped(stored, shape);
  });
}

class UniversalReader {
 public:
  explicit UniversalReader(const Stage& stage)
      : stage_(stage), tree_(stage.out.tree), zero_(stage.tag.folder("zero")) {}

  Trained read() {
    const std::vector<Parameters> buffers = flat_buffers_from(stage_.saved("param_shapes"));
    zero_.announce(find_files(buffers));
    const Checkpoint shared = zero_.read("optimizer_state.pt");
    const Value settings = shared.root.at("param_groups");
    const auto groups = buffers_by_group(settings, buffers.size());
    for (std::size_t group = 0; group < groups.size(); ++group) {
      trained_.groups.push_back({.settings = tree_.copy(settings.at(group))});
      for (const std::size_t index : groups[group]) {
        const Value states = shared.root.get("optimizer_state_dict").get("state");
        const Value* state =
            states.is_none() ? nullptr : states.dict().find(Value::integer(static_cast<std::int64_t>(index)));
        for (const Parameter& parameter : buffers[index])
          add(parameter, state != nullptr ? state->get("step") : Value());
      }
    }
    const Value amsgrad = settings.items().empty() ? Value() : settings.at(0).get("amsgrad");
    if (is_true(amsgrad) && !state_files_.contains("max_exp_avg_sq.pt") && !stage_.options.skip_optimizer) {
      unsupported({{Action::weights_only, "to skip the optimizer state"}},
                  "the optimizer uses amsgrad, whose state ds_to_universal drops, so only the original "
                  "checkpoint has the full optimizer state");
    }
    trained_.loss_scaler = read_loss_scaler(shared.root, tree_);
    return std::move(trained_);
  }

 private:
  /// Returns the files to read. Every parameter must have each state file that any of them has.
  Names find_files(const std::vector<Parameters>& buffers) {
    Names needed = {"optimizer_state.pt"};
    for (const Parameters& buffer : buffers) {
      for (const Parameter& parameter : buffer) {
        if (!zero_.has_folder(parameter.name) && zero_.is_salvaging()) continue;
        if (!zero_.has_folder(parameter.name))
          corrupt("tensor \"{0}\" is missing: there is no folder zero/{0}", parameter.name);
        for (const std::string& file : zero_.folder(parameter.name).listing.files) {
          if (!file.ends_with(".pt")) continue;
          if (file != kMasterFile) state_files_.insert(file);
          if (file == kMasterFile || !stage_.options.skip_optimizer)
            needed.push_back(join_path(parameter.name, file));
        }
      }
    }
    return needed;
  }

  /// Runs `read`. When salvaging, it returns the damage that this finds, and otherwise throws it.
  std::string loss_in(const std::optional<Folder>& folder, const Parameter& parameter,
                      const std::function<void()>& read) const {
    if (!folder) return fmt::format("the folder zero/{} is missing", parameter.name);
    if (zero_.is_salvaging()) return damage_in(read);
    read();
    return {};
  }

  void add(const Parameter& parameter, Value shared_step) {
    const std::optional<Folder> folder =
        zero_.has_folder(parameter.name) ? std::optional(zero_.folder(parameter.name)) : std::nullopt;
    const auto tensor_in = [&](const std::string& file) {
      std::optional<Tensor> tensor;
      const std::string loss =
          loss_in(folder, parameter, [&] { tensor = read_shaped(*folder, file, parameter.shape); });
      return tensor ? *tensor : lost_tensor(DType::float32, parameter.shape, loss);
    };
    trained_.masters.push_back({parameter.name, tensor_in(std::string(kMasterFile))});
    if (stage_.options.skip_optimizer) return;
    const Value state = tree_.dict();
    if (state_files_.contains("step.pt")) {
      Value step;
      const std::string loss =
          loss_in(folder, parameter, [&] { step = tree_.copy(folder->read("step.pt").root); });
      tree_.set(state, "step", loss.empty() ? step : tree_.tensor(lost_value(loss)));
    } else if (!shared_step.is_none()) {
      tree_.set(state, "step", own_copy(tree_, shared_step));
    }
    for (const std::string& file : state_files_) {
      if (file != "step.pt") tree_.set(state, file.substr(0, file.rfind('.')), tree_.tensor(tensor_in(file)));
    }
    trained_.groups.back().slots.push_back({parameter.name, state.dict().empty() ? Value() : state});
  }

  const Stage& stage_;
  Tree& tree_;
  Folder zero_;
  std::set<std::string> state_files_;
  Trained trained_{.layout = "universal"};
};

}  // namespace

Trained read_universal(const Stage& stage) {
  Trained trained = UniversalReader(stage).read();
  if (stage.files.has_model_per_rank || stage.ranks() == 1) return trained;
  const auto is_scrambled = [&](const NamedTensor& master) {
    const Value stored = stage.weights.get(master.name);
    return stored.is(Kind::tensor) && !is_lost(master.tensor) && !is_lost(stored.tensor()) &&
           !is_copy_of(stored, master.tensor);
  };
  if (stage.has_config() ? is_true(stage.zero_setting("round_robin_gradients"))
                         : std::ranges::any_of(trained.masters, is_scrambled))
    unsupported(
        "this universal checkpoint was made from a run with round_robin_gradients, whose tensors "
        "ds_to_universal scrambles; open the original checkpoint");
  return trained;
}

}  // namespace ckpt::deepspeed
