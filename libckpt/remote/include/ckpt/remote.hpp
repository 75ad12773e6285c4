// Lets a Location be a URL. Link ckpt::remote. docs/remote.md describes the stores and their settings.
#pragma once

namespace ckpt {

struct RemoteOptions {
  /// Sends requests to S3 without credentials, as public buckets allow.
  bool no_sign_request = false;
};

/// From now on, a Location that starts with s3://, hf://, https:// or http:// leads to that store. It touches
/// no network, and may be called again and from any thread.
void register_remote_stores(const RemoteOptions& options = {});

}  // namespace ckpt
