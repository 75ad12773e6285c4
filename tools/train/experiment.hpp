// The building blocks of `ckpt verify`: training runs in a scratch folder, the difference between their final
// checkpoints, and negative controls.
#pragma once

#include <filesystem>

#include "ckpt/select.hpp"

#include "proofs.hpp"
#include "signals.hpp"

namespace trainer {

class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] std::filesystem::path fresh_name() { return path_ / std::to_string(++names_); }

  /// Removes the files whose names were made while it existed. A large model's runs would fill the disk.
  class Scope {
   public:
    explicit Scope(ScratchFolder& folder) : folder_(&folder), names_before_(folder.names_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    ScratchFolder* folder_;
    int names_before_;
  };

 private:
  ckpt::cli::DeferredSignals deferred_;
  std::filesystem::path path_;
  int names_ = 0;
};

struct Ending {
  std::filesystem::path checkpoint;
  Json outcome;
  std::vector<ckpt::Note> notes;
  /// See the fields of the same names in Outcome.
  std::optional<std::int64_t> recorded_batch;
  Wrappers wrappers;
  ckpt::ParameterGroups parameter_names;
};

[[nodiscard]] Ending train(Request request, ScratchFolder& scratch);

/// Compares the weights, the EMA and the optimizer state at which two runs ended. `parameters` names the
/// optimizer's state in the report.
[[nodiscard]] Gap gap_between(const std::filesystem::path& one, const std::filesystem::path& other,
                              const ckpt::ParameterGroups& parameters = {});
/// Compares everything in two values.
[[nodiscard]] Gap gap_between(ckpt::Value one, ckpt::Value other, const ckpt::Filter& filter = {});

/// A negative control: deliberate damage to a checkpoint, which a check must detect.
struct Control {
  std::string_view name;
  /// Damages the checkpoint. Returns false if it has nothing that this control can damage.
  bool (*spoil)(ckpt::Checkpoint&);
};

extern const Control kMomentsZeroed;
extern const Control kTensorsSwapped;
/// The control for a model in which no two tensors have the same shape.
extern const Control kTensorZeroed;
extern const Control kWeightsZeroed;

/// Resumes twice, from the intact checkpoint and from one that `control` damaged, and compares both results
/// with `expected`. `reached` receives the result of the first run, whose files are gone by then.
[[nodiscard]] Proof prove_resuming(Request request, const Ending& expected, const Control& control,
                                   ScratchFolder& scratch, Ending* reached = nullptr);

}  // namespace trainer
