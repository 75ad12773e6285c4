#include "graph/segments.hpp"

#include <algorithm>

namespace trainer {
namespace {

/// A segment may end anywhere once it has this fraction of the parameters' bytes.
constexpr std::uint64_t kLargeSegmentsInModel = 16;

struct Life {
  std::uint64_t parameter_bytes = 0;
  bool is_parameter = false;
  bool is_activation = false;  // computed from a parameter
  /// The variable whose memory it may share, which is itself unless it is a view.
  Variable owner{};
  // These count calls, so 0 means never.
  std::size_t last_read = 0;
  std::size_t last_write = 0;  // kept for owners
};

class Lives {
 public:
  Lives(const ckpt::pt2::Program& program, std::span<const Call> calls, const std::vector<Variable>& outputs)
      : lives_(program.variables) {
    for (std::size_t index = 0; index < lives_.size(); ++index) lives_[index].owner = Variable{index};
    for (const ckpt::pt2::Weight& weight : program.weights) {
      if (weight.kind != ckpt::pt2::Weight::Kind::parameter) continue;
      of(weight.variable).is_parameter = true;
      parameter_bytes += of(weight.variable).parameter_bytes = weight.tensor.byte_size();
    }
    for (std::size_t count = 0; const Call& call : calls) record(call, ++count);
    for (const Variable output : outputs) of(output).last_read = calls.size() + 1;
  }

  [[nodiscard]] Life& of(Variable variable) { return lives_[static_cast<std::size_t>(variable)]; }
  [[nodiscard]] bool is_written_after(Variable variable, std::size_t count) {
    return of(of(variable).owner).last_write > count;
  }

  std::uint64_t parameter_bytes = 0;
  std::size_t last_parameter_read = 0;

 private:
  void record(const Call& call, std::size_t count) {
    bool reads_activation = false;
    for (const Variable read : call.reads()) {
      of(read).last_read = count;
      if (of(read).is_parameter) last_parameter_read = count;
      reads_activation = reads_activation || of(read).is_parameter || of(read).is_activation;
    }
    const std::optional<Variable> viewed = call.viewed();
    if (viewed && call.is_in_place()) of(of(*viewed).owner).last_write = count;
    for (const Variable result : call.results()) {
      of(result).is_activation = reads_activation && call.returns_tensors();
      if (viewed) of(result).owner = of(*viewed).owner;
    }
  }

  std::vector<Life> lives_;
};

}  // namespace

std::vector<Segment> cut_into_segments(const ckpt::pt2::Program& program, std::span<const Call> calls,
                                       const std::vector<Variable>& inputs,
                                       const std::vector<Variable>& outputs) {
  Lives lives(program, calls, outputs);
  std::vector<Segment> segments = {{.inputs = inputs}};
  std::set<Variable> live;
  for (const Variable input : inputs) {
    if (lives.of(input).last_read > 0) live.insert(input);
    if (lives.is_written_after(input, 0)) segments.front().written_inputs.insert(input);
  }

  std::uint64_t bytes = 0;
  for (std::size_t count = 1; count <= calls.size(); ++count) {
    Segment& segment = segments.back();
    Segment::Step& step = segment.steps.emplace_back(Segment::Step{&calls[count - 1]});
    std::vector<Variable> touched = step.call->results();
    live.insert(touched.begin(), touched.end());
    std::ranges::copy(step.call->reads(), std::back_inserter(touched));
    for (const Variable variable : touched) {
      const Life& life = lives.of(variable);
      if (life.is_parameter && segment.parameters.insert(variable).second) bytes += life.parameter_bytes;
      if (life.last_read <= count && live.erase(variable) > 0) step.last_reads.push_back(variable);
    }

    if (segment.parameters.empty() || count >= lives.last_parameter_read) continue;
    const bool is_narrow =
        std::ranges::count_if(live, [&](Variable variable) { return lives.of(variable).is_activation; }) <= 1;
    if ((!is_narrow && bytes < lives.parameter_bytes / kLargeSegmentsInModel) ||
        std::ranges::any_of(live, [&](Variable variable) { return lives.is_written_after(variable, count); }))
      continue;
    segment.outputs.assign(live.begin(), live.end());
    segments.push_back({.inputs = {live.begin(), live.end()}});
    bytes = 0;
  }
  segments.back().outputs = outputs;
  std::ranges::copy_if(outputs, std::inserter(segments.back().parameters, segments.back().parameters.end()),
                       [&](Variable output) { return lives.of(output).is_parameter; });
  return segments;
}

}  // namespace trainer
