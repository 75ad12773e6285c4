#include "experiment.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <ranges>

#include "ckpt/ckpt.hpp"

#include "commands.hpp"
#include "commands/json.hpp"
#include "launch.hpp"

namespace trainer {
namespace {

namespace fs = std::filesystem;
using ckpt::Checkpoint;

void fill_with_zeros(ckpt::Value value) {
  ckpt::Tensor& tensor = value.tensor_object().tensor;
  tensor = ckpt::Tensor::from_bytes(tensor.dtype(), tensor.shape(), std::string(tensor.byte_size(), '\0'));
}

bool zero_moments(Checkpoint& checkpoint) {
  bool any = false;
  for (const ckpt::Part& part : ckpt::find_parts(checkpoint.root, ckpt::Role::optimizer)) {
    ckpt::walk(part.value, [&](const ckpt::Visit& at) {
      if (!at.value.is(ckpt::Kind::tensor) || at.value.tensor().shape().empty()) return true;
      fill_with_zeros(at.value);
      return any = true;
    });
  }
  return any;
}

/// Tied weights change together, or the model would refuse them. In safetensors, only their values show the
/// tie.
std::vector<ckpt::Value> tied_to(const ckpt::Dict& weights, ckpt::Value one) {
  const std::string bytes = one.tensor().read_all();
  std::vector<ckpt::Value> tied;
  for (const auto& [key, other] : weights) {
    if (other.is(ckpt::Kind::tensor) && other.tensor().shape() == one.tensor().shape() &&
        other.tensor().read_all() == bytes)
      tied.push_back(other);
  }
  return tied;
}

bool swap_two_tensors(Checkpoint& checkpoint) {
  const ckpt::Part model = ckpt::choose_weights(checkpoint.root);
  if (!model.is_state_dict()) return false;
  const ckpt::Dict& weights = model.value.dict();
  for (const auto& [key, one] : weights) {
    for (const auto& [other_key, other] : weights) {
      if (!one.is(ckpt::Kind::tensor) || !other.is(ckpt::Kind::tensor) ||
          !ckpt::is_floating_point(one.tensor().dtype()))
        continue;
      if (one.tensor().shape() != other.tensor().shape() ||
          one.tensor().read_all() == other.tensor().read_all())
        continue;
      const std::array moves = {std::pair(tied_to(weights, one), other.tensor()),
                                std::pair(tied_to(weights, other), one.tensor())};
      for (const auto& [places, tensor] : moves) {
        for (const ckpt::Value place : places) place.tensor_object().tensor = tensor;
      }
      return true;
    }
  }
  return false;
}

bool zero_one_tensor(Checkpoint& checkpoint) {
  ckpt::select_weights(checkpoint);
  std::ranges::for_each(tied_to(checkpoint.root.dict(), checkpoint.root.dict().begin()->value),
                        fill_with_zeros);
  return true;
}

bool zero_weights(Checkpoint& checkpoint) {
  ckpt::select_weights(checkpoint);
  for (const auto& [key, value] : checkpoint.root.dict()) {
    if (value.is(ckpt::Kind::tensor) && ckpt::is_floating_point(value.tensor().dtype()))
      fill_with_zeros(value);
  }
  return true;
}

/// Turns "optimizer/state/7/exp_avg" into "optimizer/state/fc.weight/exp_avg".
std::string with_parameter_name(const std::string& path, const ckpt::ParameterGroups& parameters) {
  for (std::size_t index = 0; const std::string& name : parameters | std::views::join) {
    const std::string start = fmt::format("optimizer/state/{}/", index++);
    if ((path + '/').starts_with(start)) return "optimizer/state/" + name + path.substr(start.size() - 1);
  }
  return path;
}

/// FSDP keys its optimizer state by name, and the others by position.
Checkpoint open_comparable(const fs::path& path) {
  Checkpoint checkpoint = ckpt::open(path);
  ckpt::arrange_optimizers(checkpoint,
                           {.keys = ckpt::OptimizerKeys::index, .order = ckpt::ParameterOrder::saved});
  return checkpoint;
}

}  // namespace

const Control kMomentsZeroed{"moments zeroed", zero_moments};
const Control kTensorsSwapped{"two tensors swapped", swap_two_tensors};
const Control kTensorZeroed{"one tensor zeroed", zero_one_tensor};
const Control kWeightsZeroed{"weights zeroed", zero_weights};

ScratchFolder::ScratchFolder() {
  std::string name = fs::temp_directory_path() / "ckpt-verify-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr)
    throw ckpt::Error(ckpt::ErrorKind::io, name,
                      "cannot create the scratch folder: " + std::generic_category().message(errno));
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

ScratchFolder::Scope::~Scope() {
  std::error_code ignored;
  for (int name = names_before_ + 1; name <= folder_->names_; ++name)
    fs::remove_all(folder_->path_ / std::to_string(name), ignored);
}

Ending train(Request request, ScratchFolder& scratch) {
  if (!request.config.test_only) request.folder = scratch.fresh_name();
  request.syncs = false;
  request.config.saving.after_train = request.config.saving.after_test = false;
  const int ranks = has_ranks(request.strategy) ? static_cast<int>(request.replicas) : 1;
  const Json result = launch(ranks, [&](const Rendezvous& rendezvous) {
    Json notes = Json::array();
    const auto keep = [&](const ckpt::Note& note) {
      notes.push_back({{"level", note.level}, {"text", note.text}});
    };
    const Outcome outcome = run_rank(request, rendezvous, {.on_note = keep});
    return Json{{"outcome", outcome_json(outcome)},
                {"notes", notes},
                {"recorded_batch", ckpt::commands::or_null(outcome.recorded_batch)},
                {"wrappers", {outcome.wrappers.names, outcome.wrappers.example, outcome.wrappers.are_inner}},
                {"parameter_names", outcome.parameter_names}};
  });
  const Json& wrappers = result.at("wrappers");
  Ending ending{.checkpoint = last_checkpoint(request),
                .outcome = result.at("outcome"),
                .wrappers = {wrappers.at(0).get<std::vector<std::string>>(),
                             wrappers.at(1).get<std::string>(), wrappers.at(2).get<bool>()},
                .parameter_names = result.at("parameter_names").get<ckpt::ParameterGroups>()};
  if (!result.at("recorded_batch").is_null())
    ending.recorded_batch = result.at("recorded_batch").get<std::int64_t>();
  for (const Json& note : result.at("notes"))
    ending.notes.push_back({note.at("level").get<ckpt::Note::Level>(), note.at("text").get<std::string>()});
  return ending;
}

Gap gap_between(const fs::path& one, const fs::path& other, const ckpt::ParameterGroups& parameters) {
  Gap gap = gap_between(open_comparable(one).root, open_comparable(other).root,
                        {.include = {"/model", "/optimizer", "/ema"}, .allow_unmatched = true});
  for (std::string& path : gap.paths) path = with_parameter_name(path, parameters);
  return gap;
}

Gap gap_between(ckpt::Value one, ckpt::Value other, const ckpt::Filter& filter) {
  const ckpt::DiffOptions options{.ignore_prefix = true, .filter = filter};
  Checkpoint left;
  Checkpoint right;
  left.root = one;
  right.root = other;
  const ckpt::DiffReport forward = ckpt::diff(left, right, options);
  if (forward.same()) return {};

  Gap gap;
  for (const ckpt::Difference& difference : forward.differences) {
    if (!difference.change) gap.paths.push_back(difference.path);
  }
  for (const ckpt::ComparedTensor& compared : forward.tensors) {
    if (compared.change.changed > 0) gap.paths.push_back(compared.path);
  }
  // Compare in both directions, because diff() reports a NaN as new only in the second checkpoint.
  for (const ckpt::DiffReport& report : {forward, ckpt::diff(right, left, options)}) {
    for (const ckpt::Difference& difference : report.differences) {
      const bool has_size = difference.change &&
                            difference.change->new_nans + difference.change->new_infinities == 0 &&
                            difference.change->max_absolute > 0;
      gap.largest = std::max(gap.largest, has_size ? difference.change->max_absolute : HUGE_VAL);
    }
  }
  return gap;
}

Proof prove_resuming(Request request, const Ending& expected, const Control& control, ScratchFolder& scratch,
                     Ending* reached) {
  const ScratchFolder::Scope scope(scratch);
  const Ending ending = train(request, scratch);
  if (reached != nullptr) *reached = ending;
  Proof proof{.strategy = std::string(strategy_name(request.strategy)),
              .difference = gap_between(expected.checkpoint, ending.checkpoint, expected.parameter_names),
              .control = std::string(control.name)};
  request.resume = [&control, sound = request.resume] {
    Checkpoint checkpoint = sound();
    control.spoil(checkpoint);
    return checkpoint;
  };
  proof.control_difference = gap_between(expected.checkpoint, train(request, scratch).checkpoint).largest;
  return proof;
}

}  // namespace trainer
