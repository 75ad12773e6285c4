#include "stream/folder_plan.hpp"

namespace ckpt {
namespace {

struct ShiftedSink final : ByteSink {
  explicit ShiftedSink(ByteSink& whole_file) : whole(whole_file) {}

  void reserve(std::uint64_t /*size*/) override {}
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    whole.write(start + offset, bytes);
  }
  [[nodiscard]] bool can_rewrite() const override { return whole.can_rewrite(); }

  ByteSink& whole;
  std::uint64_t start = 0;
};

}  // namespace

void PlanParts::write_unverified(ByteSink& sink, Executor& executor) const {
  sink.reserve(size_);
  ShiftedSink shifted(sink);
  for_each([&](const FilePlan& part) {
    part.write_unverified(shifted, executor);
    shifted.start += part.size();
  });
}

}  // namespace ckpt
