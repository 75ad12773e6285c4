// Files and folders on disk, as sources.
#pragma once

#include <filesystem>

#include "ckpt/io.hpp"

#include "stores/descriptor.hpp"

namespace ckpt {

/// Descriptors are pooled, so any number of files may be open.
[[nodiscard]] SourcePtr local_file(const std::filesystem::path& path);

/// Null unless the source is a local_file().
[[nodiscard]] std::shared_ptr<const Descriptor> descriptor_of(const ByteSource& source);

/// Its listing leaves out the hidden entries in which outputs are built.
[[nodiscard]] DirectoryPtr local_folder(const std::filesystem::path& path);

}  // namespace ckpt
