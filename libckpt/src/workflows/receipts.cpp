#include "workflows/receipts.hpp"

#include <ranges>
#include <set>

#include "ckpt/version.hpp"

#include "base/crc.hpp"
#include "base/fail.hpp"
#include "codecs/sha256.hpp"

namespace ckpt {
namespace {

constexpr const char* kJobFile = ".job";

std::uint32_t crc_of_file(const SourcePtr& file, Executor& executor) {
  std::uint32_t whole = 0;
  executor.run_and_fold(
      divide_up<std::uint64_t>(file->size(), kBlockSize),
      [&](std::size_t index, Workspace& workspace) {
        const auto block =
            workspace.first.take(std::min<std::uint64_t>(kBlockSize, file->size() - (index * kBlockSize)));
        file->read(index * kBlockSize, block);
        return std::pair(crc_of(block), block.size());
      },
      [&](std::size_t /*index*/, const auto& part) { whole = join_crcs(whole, part.first, part.second); });
  return whole;
}

std::string receipt_name(const PlannedFile& file) {
  return ".receipt-" + hex(Sha256().add(bytes_of(file.name)).finish());
}

}  // namespace

std::string job_digest(const FolderPlan& plan, Inputs inputs, const Team& team) {
  Sha256 digest;
  const auto add = [&](std::string_view text) {
    digest.add(bytes_of(fmt::format("{}:", text.size()))).add(bytes_of(text));
  };
  add(version());
  add(team.job);
  for (const Input& input : inputs) {
    for (const Location& file : input.files) {
      add(file.name());
      add(entry_at(file).value_or(StoreEntry()).content_stamp);
    }
  }
  for (const PlannedFile& file : plan.files) {
    add(file.name);
    file.plan.for_each([&](const FilePlan& part) { add(part.literal_bytes()); });
  }
  return hex(digest.finish());
}

std::string Receipts::text_of(const std::string& name) const {
  if (!found_.contains(name)) return {};
  return transaction_.read_back(name)->read_all();
}

void Receipts::take_over() {
  look();
  transaction_.keep_on_failure(!job_.empty());
  if (!job_.empty() && text_of(kJobFile) == job_) return;
  disown();
  for (const std::string& name : found_ | std::views::keys) transaction_.discard(name);
  if (!job_.empty()) write_text(transaction_, kJobFile, job_);
}

std::string Receipts::receipt(const PlannedFile& file, Executor& executor) const {
  std::string text;
  for (const std::string& name : {file.name, file.alias}) {
    if (!name.empty())
      text += fmt::format("{:08x} {}\n", crc_of_file(transaction_.read_back(name), executor), name);
  }
  return text;
}

bool Receipts::is_finished(const PlannedFile& file, Executor& executor) const {
  const bool is_there = found_.contains(file.name) && (file.alias.empty() || found_.contains(file.alias));
  return is_there && found_.contains(receipt_name(file)) &&
         text_of(receipt_name(file)) == receipt(file, executor);
}

void Receipts::mark_finished(const PlannedFile& file, Executor& executor) const {
  if (!job_.empty()) write_text(transaction_, receipt_name(file), receipt(file, executor));
}

void Receipts::disown() const {
  transaction_.discard(kJobFile);
}

void Receipts::discard(const FolderPlan& plan) const {
  std::set<std::string> planned;
  for (const PlannedFile& file : plan.files) planned.insert({file.name, file.alias});
  for (const auto& [name, version] : transaction_.staged()) {
    if (!planned.contains(name)) transaction_.discard(name);
  }
}

}  // namespace ckpt
