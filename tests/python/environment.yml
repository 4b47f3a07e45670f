# What the Python tests and linters need. This PyTorch has neither CUDA nor MKL, so it is small.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu=2.*=*generic*
  - numpy=2
  - safetensors>=0.8
  - huggingface_hub
  - pytest=9
  - pytest-timeout
  - hypothesis
  - ruff=0.16
  - mypy=1.20
  - hatchling
  - pip
