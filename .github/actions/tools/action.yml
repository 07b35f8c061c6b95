name: tools
description: Installs Rust, Python and micromamba, and restores this job's build cache

runs:
  using: composite
  steps:
    - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      shell: bash
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - uses: mamba-org/setup-micromamba@v2
    - uses: actions/cache@v4
      with:
        path: |
          ~/.cargo/registry
          ~/.cache/landfall/target
        key: ${{ github.job }}-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('Cargo.lock', 'Cargo.toml') }}
