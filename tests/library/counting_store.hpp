// Counts what another store would cost if it were an object store across a network.
//
// A round is a request that cannot be sent before an earlier one is answered. An announced range is requested
// at once, so a batch of them costs one round. What has arrived is kept. A listing covers all that is below
// the folder, sizes included, as S3's does. Every other read waits for a round of its own, even on another
// thread.
#pragma once

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "base/text.hpp"
#include "io/locations.hpp"

namespace ckpt::test {

class CountingStore final : public Store {
 public:
  explicit CountingStore(std::shared_ptr<const Store> inner) : inner_(std::move(inner)) {}

  [[nodiscard]] int rounds() const { return now_; }
  /// From files and from staged files alike.
  [[nodiscard]] std::uint64_t bytes_read() const { return bytes_read_; }

  [[nodiscard]] std::optional<StoreEntry> stat(const std::string& name) const override {
    look_up(name, stated_);
    return inner_->stat(name);
  }

  [[nodiscard]] SourcePtr file(const std::string& name) const override { return counted(inner_->file(name)); }
  [[nodiscard]] DirectoryPtr folder(const std::string& name) const override {
    return std::make_shared<Folder>(*this, inner_->folder(name));
  }
  [[nodiscard]] std::string absolute(const std::string& name) const override {
    return inner_->absolute(name);
  }

  [[nodiscard]] std::unique_ptr<Transaction> begin(const std::string& folder,
                                                   const WriteRules& rules) const override {
    return std::make_unique<Staging>(*this, inner_->begin(folder, rules));
  }

 private:
  class Source final : public ByteSource {
   public:
    Source(const CountingStore& store, SourcePtr inner) : store_(store), inner_(std::move(inner)) {}

    [[nodiscard]] std::string name() const override { return inner_->name(); }
    [[nodiscard]] std::uint64_t size() const override { return inner_->size(); }
    [[nodiscard]] bool has_latency() const override { return true; }

   private:
    void will_read_inside(std::uint64_t offset, std::uint64_t count) const override {
      store_.request(name(), offset, offset + count, /*waits=*/false);
    }

    void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
      store_.request(name(), offset, offset + out.size(), /*waits=*/true);
      store_.bytes_read_ += out.size();
      inner_->read(offset, out);
    }

    const CountingStore& store_;
    SourcePtr inner_;
  };

  class Folder final : public Directory {
   public:
    Folder(const CountingStore& store, DirectoryPtr inner) : store_(store), inner_(std::move(inner)) {}

    [[nodiscard]] std::string name() const override { return inner_->name(); }
    [[nodiscard]] SourcePtr file(const std::string& name) const override {
      return store_.counted(inner_->file(name));
    }
    [[nodiscard]] DirectoryPtr folder(const std::string& name) const override {
      return std::make_shared<Folder>(store_, inner_->folder(name));
    }

    [[nodiscard]] Listing list() const override {
      store_.look_up(name(), store_.listed_);
      return inner_->list();
    }

   private:
    const CountingStore& store_;
    DirectoryPtr inner_;
  };

  class Staging final : public Transaction {
   public:
    Staging(const CountingStore& store, std::unique_ptr<Transaction> inner)
        : store_(store), inner_(std::move(inner)) {}

    std::unique_ptr<StagedFile> create(const std::string& name) override { return inner_->create(name); }
    void create_folder(const std::string& name) override { inner_->create_folder(name); }
    bool link(const std::string& from, const std::string& to) override { return inner_->link(from, to); }
    void rename(const std::string& from, const std::string& to) override { inner_->rename(from, to); }
    void discard(const std::string& name) override { inner_->discard(name); }
    [[nodiscard]] std::map<std::string, std::string> staged() const override { return inner_->staged(); }
    [[nodiscard]] SourcePtr read_back(const std::string& name) const override {
      return store_.counted(inner_->read_back(name));
    }
    void supersede(const std::string& name, const std::string& version) override {
      inner_->supersede(name, version);
    }
    void lock() override { inner_->lock(); }
    void keep_on_failure(bool keeps) override { inner_->keep_on_failure(keeps); }
    void commit(const std::string& last) override { inner_->commit(last); }

   private:
    const CountingStore& store_;
    std::unique_ptr<Transaction> inner_;
  };

  struct Requested {
    std::uint64_t end;
    int arrival;
  };

  SourcePtr counted(SourcePtr source) const {
    look_up(source->name(), stated_);
    return std::make_shared<Source>(*this, std::move(source));
  }

  void look_up(const std::string& name, std::set<std::string>& known) const {
    const std::scoped_lock lock(mutex_);
    const std::string key = absolute(name);
    const bool is_listed = std::ranges::any_of(listed_, [&](const std::string& folder) {
      return (key + '/').starts_with(folder == "/" ? folder : folder + '/');
    });
    if (!is_listed && known.insert(key).second) ++now_;
  }

  /// Requests the parts of the range that nobody has requested yet.
  void request(const std::string& file, std::uint64_t begin, std::uint64_t end, bool waits) const {
    const std::scoped_lock lock(mutex_);
    std::map<std::uint64_t, Requested>& ranges = requested_[file];
    int arrival = now_;
    while (begin < end) {
      const auto next = ranges.upper_bound(begin);
      const bool is_covered = next != ranges.begin() && std::prev(next)->second.end > begin;
      const Requested part =
          is_covered ? std::prev(next)->second
                     : Requested{next == ranges.end() ? end : std::min(end, next->first), now_ + 1};
      if (!is_covered) ranges.emplace(begin, part);
      arrival = std::max(arrival, part.arrival);
      begin = part.end;
    }
    if (waits) now_ = arrival;
  }

  std::shared_ptr<const Store> inner_;
  mutable std::mutex mutex_;
  mutable int now_ = 0;
  mutable std::atomic<std::uint64_t> bytes_read_ = 0;
  mutable std::set<std::string> stated_;
  mutable std::set<std::string> listed_;
  mutable std::map<std::string, std::map<std::uint64_t, Requested>> requested_;
};

}  // namespace ckpt::test
