"""occlum-run --dev. The other half is enclave-loader/dev/."""
