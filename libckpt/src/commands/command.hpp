// Each command is one function, `run(request, context)`. It validates the request, orders the steps and
// collects the notes. A front end only fills in the request and shows the result.
#pragma once

#include <functional>
#include <list>
#include <utility>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"

namespace ckpt::commands {

using Json = nlohmann::ordered_json;

/// What a front end gives every command.
struct Context {
  RunOptions run;
  Limits limits;
  /// Called before anything is written. From then on, only `run.cancel` stops the command without leftovers.
  std::function<void()> before_writing = [] {};
};

/// What every command's result has.
struct Result {
  Result() = default;
  Result(Result&&) = default;
  Result& operator=(Result&&) = default;
  virtual ~Result() = default;

  /// docs/json.md describes it. The front end adds the notes, since only it can word their remedies.
  [[nodiscard]] virtual Json json() const = 0;

  std::vector<Note> notes;
  /// False if the answer is "no": the checkpoints differ, a check failed, or some tensors were lost.
  bool is_yes = true;

  /// The command's inputs. Freeing a large tree takes a noticeable time, which a program that is about to
  /// exit can save.
  std::list<Checkpoint> checkpoints;

  Checkpoint& keep(Checkpoint checkpoint) { return checkpoints.emplace_back(std::move(checkpoint)); }
  void add_notes(const std::vector<Note>& more) { notes.insert(notes.end(), more.begin(), more.end()); }
};

}  // namespace ckpt::commands
