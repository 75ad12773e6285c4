// The Hugging Face Hub's API.
#pragma once

#include <string>

#include "remote_store.hpp"

namespace ckpt::remote {

struct Repository {
  /// "models", "datasets" or "spaces".
  std::string type = "models";
  std::string id;
  std::string revision = "main";
};

class HubClient {
 public:
  /// Takes the endpoint and the token from where huggingface_hub does.
  explicit HubClient(Repository repository);

  /// The commit that the revision names now.
  [[nodiscard]] std::string commit() const;
  [[nodiscard]] ListedObjects files(const std::string& commit) const;
  [[nodiscard]] Getter getter(const std::string& name, const std::string& commit,
                              const std::string& path) const;

 private:
  [[nodiscard]] Request request_for(const std::string& url) const;
  [[nodiscard]] Response ask(const std::string& url) const;
  [[nodiscard]] Error error_for(const std::string& name, const Response& response) const;

  Repository repository_;
  std::string endpoint_;
  std::string token_;
  /// Where the token came from, for messages.
  std::string credentials_ = "no token";
};

/// Whether one of huggingface_hub's switches is on, such as HF_HUB_OFFLINE.
[[nodiscard]] bool is_switched_on(const char* variable);

}  // namespace ckpt::remote
