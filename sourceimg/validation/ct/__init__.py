"""The CT scenarios: a phantom and measured scans."""
