# What the trainer, the tests and the linters need on top of environment.yml.
name: ckpt
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Tests and benchmarks: PyTorch is the judge
  - catch2=3
  - python=3.12
  - pytorch=2.13.0=cpu*
  - numpy=2
  - safetensors=0.8
  - huggingface_hub=1
  - pytest=9
  - pytest-xdist=3
  - time=1.10  # GNU time, for peak memory
  - pip
  - zsh=5.9
  # The Python module
  - nanobind=2.12
  - ml_dtypes=0.5
  # Remote stores
  - libcurl=8.20
  - minio-server=2025.01.20.14.49.07
  - boto3=1
  - s5cmd=2.3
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
