// What the proofs are made of: runs in a scratch folder, a distance between their ends, and controls.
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

 private:
  ckpt::cli::DeferredSignals deferred_;
  std::filesystem::path path_;
  int names_ = 0;
};

struct Ending {
  std::filesystem::path checkpoint;
  Json outcome;
  std::vector<ckpt::Note> notes;
  /// As in Outcome.
  std::optional<std::int64_t> recorded_batch;
  std::string wrapped_key;
};

[[nodiscard]] Ending train(Request request, ScratchFolder& scratch);

/// Over the weights and the optimizer state. Infinite if the two differ in more than their numbers.
[[nodiscard]] double largest_difference(const std::filesystem::path& one, const std::filesystem::path& other);

/// Over all that two values hold.
[[nodiscard]] double largest_difference(ckpt::Value one, ckpt::Value other, const ckpt::Filter& filter = {});

struct Control {
  std::string_view name;
  /// Returns whether there was anything to spoil.
  bool (*spoil)(ckpt::Checkpoint&);
};

extern const Control kMomentsZeroed;
extern const Control kTensorsSwapped;
/// For a model in which no two tensors have one shape.
extern const Control kTensorZeroed;

/// Resumes as `request` says, once as it is and once spoilt. `reached` gets the end of the former.
[[nodiscard]] Proof prove_resuming(Request request, const Ending& due, const Control& control,
                                   ScratchFolder& scratch, Ending* reached = nullptr);

}  // namespace trainer
