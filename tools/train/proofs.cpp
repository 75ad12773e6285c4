#include "proofs.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "ckpt/ckpt.hpp"

#include "commands.hpp"
#include "launch.hpp"
#include "signals.hpp"

namespace trainer {
namespace {

namespace fs = std::filesystem;
using ckpt::Checkpoint;

constexpr std::int64_t kReplicas = 2;
constexpr std::int64_t kGlobalBatch = 16;
/// In the middle of a phase, so that the data position matters.
constexpr std::int64_t kStepsBefore = 17;
/// Strategies add a batch's gradients in different orders.
constexpr double kAcrossStrategies = 1e-5;

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string name = fs::temp_directory_path() / "ckpt-verify-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr)
      throw ckpt::Error(ckpt::ErrorKind::io, name,
                        "cannot create: " + std::generic_category().message(errno));
    path_ = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] fs::path fresh_name() { return path_ / std::to_string(++names_); }

 private:
  ckpt::cli::DeferredSignals deferred_;
  fs::path path_;
  int names_ = 0;
};

struct Ending {
  fs::path checkpoint;
  Json outcome;
};

Ending train(Request request, ScratchFolder& scratch) {
  request.folder = scratch.fresh_name();
  request.config.saving.after_train = request.config.saving.after_test = false;
  const int ranks = request.strategy == Strategy::ddp ? static_cast<int>(request.replicas) : 1;
  return {last_checkpoint(request.folder), launch(ranks, [&](const Rendezvous& rendezvous) {
            Json notes = Json::array();
            const auto keep = [&](const ckpt::Note& note) {
              notes.push_back({note.level == ckpt::Note::Level::warning, note.text});
            };
            Json outcome = outcome_json(run_rank(request, rendezvous, {.on_note = keep}));
            outcome["notes"] = notes;
            return outcome;
          })};
}

/// Infinite if the two differ in more than their numbers.
double largest_difference(const Ending& one, const Ending& other) {
  const ckpt::DiffOptions options{.ignore_prefix = true,
                                  .filter = {.include = {"/model", "/optimizer", "/ema"}}};
  const Checkpoint left = ckpt::open(one.checkpoint);
  const Checkpoint right = ckpt::open(other.checkpoint);
  double largest = 0;
  // Both ways, since only a NaN in the second counts as new.
  for (const ckpt::DiffReport& report :
       {ckpt::diff(left, right, options), ckpt::diff(right, left, options)}) {
    for (const ckpt::Difference& difference : report.differences) {
      const bool has_size =
          difference.change && difference.change->new_nans == 0 && difference.change->max_absolute > 0;
      largest = std::max(largest, has_size ? difference.change->max_absolute : HUGE_VAL);
    }
  }
  return largest;
}

struct Control {
  std::string_view name;
  /// Returns whether there was anything to spoil.
  bool (*spoil)(Checkpoint&);
};

bool zero_moments(Checkpoint& checkpoint) {
  bool any = false;
  for (const ckpt::Part& part : ckpt::find_parts(checkpoint.root)) {
    if (part.role != ckpt::Role::optimizer) continue;
    ckpt::walk(part.value, [&](const ckpt::Visit& at) {
      if (!at.value.is(ckpt::Kind::tensor) || at.value.tensor().shape().empty()) return true;
      ckpt::Tensor& moment = at.value.tensor_object().tensor;
      moment =
          ckpt::Tensor::from_bytes(moment.dtype(), moment.shape(), std::string(moment.byte_size(), '\0'));
      return any = true;
    });
  }
  return any;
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
      std::swap(one.tensor_object().tensor, other.tensor_object().tensor);
      return true;
    }
  }
  return false;
}

/// For a model in which no two tensors have one shape.
bool zero_one_tensor(Checkpoint& checkpoint) {
  ckpt::select_weights(checkpoint);
  ckpt::Tensor& first = checkpoint.root.dict().begin()->value.tensor_object().tensor;
  first = ckpt::Tensor::from_bytes(first.dtype(), first.shape(), std::string(first.byte_size(), '\0'));
  return true;
}

constexpr Control kMomentsZeroed{"moments zeroed", zero_moments};
constexpr Control kTensorsSwapped{"two tensors swapped", swap_two_tensors};
constexpr Control kTensorZeroed{"one tensor zeroed", zero_one_tensor};

/// Resumes as `request` says, once as it is and once spoilt.
Proof prove(Request request, const Ending& due, const Control& control, ScratchFolder& scratch) {
  Proof proof{.strategy = std::string(strategy_name(request.strategy)),
              .difference = largest_difference(due, train(request, scratch)),
              .control = std::string(control.name)};
  request.resume = [&control, sound = request.resume] {
    Checkpoint checkpoint = sound();
    control.spoil(checkpoint);
    return checkpoint;
  };
  proof.control_difference = largest_difference(due, train(request, scratch));
  return proof;
}

Request default_request(Strategy strategy) {
  return {.config = read_config(""),
          .strategy = strategy,
          .replicas = strategy == Strategy::single ? 1 : kReplicas,
          .global_batch = kGlobalBatch};
}

class OperationProofs {
 public:
  OperationProofs(Strategy strategy, ScratchFolder& scratch)
      : request_(default_request(strategy)), scratch_(scratch), uninterrupted_(train(request_, scratch)) {
    Request first_part = request_;
    first_part.steps = kStepsBefore;
    saved_ = train(first_part, scratch).checkpoint;
  }

  void run(Strategy other, std::vector<Proof>& proofs) {
    const fs::path stripped =
        rewritten(saved_, [](Checkpoint& checkpoint) { ckpt::strip_prefix(checkpoint); });
    const fs::path wrapped =
        rewritten(stripped, [](Checkpoint& checkpoint) { ckpt::add_prefix(checkpoint); });
    const fs::path named = rewritten(saved_, [](Checkpoint& checkpoint) {
      ckpt::arrange_optimizers(checkpoint, {.keys = ckpt::OptimizerKeys::name});
    });
    const fs::path flat = scratch_.fresh_name();
    ckpt::save(ckpt::open(saved_), flat, {.format = ckpt::OutputFormat::safetensors});
    const fs::path release = scratch_.fresh_name();
    const fs::path published =
        release / ckpt::publish(ckpt::open(saved_), release, {.name = "model"}).files.front().name;

    proofs.push_back(resume("resume", request_, saved_, kMomentsZeroed));
    proofs.push_back(resume("strip-prefix", request_, stripped, kTensorsSwapped));
    proofs.push_back(resume("add-prefix", request_, wrapped, kTensorsSwapped));
    proofs.push_back(resume("convert, state by name", request_, named, kMomentsZeroed));
    proofs.push_back(resume("convert to safetensors", request_, with_weights_of(flat), kTensorsSwapped));
    proofs.push_back(resume("publish", request_, with_weights_of(published), kTensorsSwapped));
    proofs.push_back(resume(fmt::format("resume under {}", strategy_name(other)), default_request(other),
                            saved_, kMomentsZeroed));
    proofs.back().tolerance = kAcrossStrategies;
  }

 private:
  fs::path rewritten(const fs::path& path, const std::function<void(Checkpoint&)>& change) {
    Checkpoint checkpoint = ckpt::open(path);
    change(checkpoint);
    fs::path result = scratch_.fresh_name();
    ckpt::save(checkpoint, result);
    return result;
  }

  /// A file of weights alone needs the rest of the training state beside it.
  fs::path with_weights_of(const fs::path& path) {
    return rewritten(saved_, [&](Checkpoint& checkpoint) {
      checkpoint.tree.set(checkpoint.root, "model", checkpoint.tree.copy(ckpt::open(path).root));
    });
  }

  Proof resume(std::string check, Request request, const fs::path& path, const Control& control) {
    request.resume = [path] { return ckpt::open(path); };
    Proof proof = prove(std::move(request), uninterrupted_, control, scratch_);
    proof.strategy = strategy_name(request_.strategy);
    proof.check = std::move(check);
    return proof;
  }

  Request request_;
  ScratchFolder& scratch_;
  Ending uninterrupted_;
  fs::path saved_;
};

}  // namespace

std::vector<Proof> prove_operations(const std::function<void(const std::string&)>& on_start) {
  constexpr std::array kStrategies = {Strategy::single, Strategy::dp, Strategy::ddp};
  ScratchFolder scratch;
  std::vector<Proof> proofs;
  for (std::size_t index = 0; index < kStrategies.size(); ++index) {
    on_start(std::string(strategy_name(kStrategies.at(index))));
    OperationProofs(kStrategies.at(index), scratch)
        .run(kStrategies.at((index + 1) % kStrategies.size()), proofs);
  }
  return proofs;
}

Trial try_checkpoint(Request request, const OpenCheckpoint& other) {
  ScratchFolder scratch;
  const Ending first = train(request, scratch);
  Trial trial{.outcome = first.outcome};
  for (const Json& note : first.outcome.at("notes")) {
    trial.notes.push_back({note.at(0).get<bool>() ? ckpt::Note::Level::warning : ckpt::Note::Level::info,
                           note.at(1).get<std::string>()});
  }
  trial.outcome.erase("notes");
  if (!other) return trial;

  request.resume = other;
  request.first_batch = first.outcome.at("first_batch").get<std::int64_t>();
  for (const Control& control : {kMomentsZeroed, kTensorsSwapped, kTensorZeroed}) {
    if (Checkpoint probe = other(); !control.spoil(probe)) continue;
    trial.proofs.push_back(prove(request, first, control, scratch));
    trial.proofs.back().check = "same trajectory";
    break;
  }
  return trial;
}

}  // namespace trainer
