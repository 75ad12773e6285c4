# Everything that building, linting and testing ckpt needs. tools/setup.sh installs it into .conda/.
name: ckpt
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - gxx_linux-64=16
  - sysroot_linux-64=2.17  # so that what is built runs on glibc 2.17, as old clusters have
  - cmake=4
  - ninja=1.13
  - ccache=4
  # Libraries
  - cli11=2.7
  - fmt=12.1
  - libdeflate=1.26
  - nlohmann_json=3.12
  - openssl=3
  - zlib=1.3
  - zstd=1.5.7
  # Tests and benchmarks: PyTorch is the judge
  - catch2=3
  - python=3.12
  - pytorch=2.13.0=cpu*
  - numpy=2
  - safetensors=0.8
  - huggingface_hub=1
  - pytest=9
  - pip
  - zsh=5.9
  # Sanitizers and libFuzzer
  - compiler-rt22=22.1.0
  # Linters
  - clang-tools=22.1.0
  - clang-22=22.1.0
  - biome=2.4
  - typescript=5.9
  - mypy=1.20
  - ruff=0.16
  - shellcheck=0.11
