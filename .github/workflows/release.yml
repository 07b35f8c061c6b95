# Attaches the command line and the functions' zips to a tag's release, so that users need not compile.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/check.yml

  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, lambdas: x86_64}
          - {runner: ubuntu-22.04-arm, lambdas: arm64}
          - {runner: macos-14, lambdas: ""}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/tools
      - run: make dist
      - if: matrix.lambdas != ''
        env:
          ARCH: ${{ matrix.lambdas }}
        run: |
          make lambdas
          tar -czf "dist/landfall-lambdas-${GITHUB_REF_NAME#v}-$ARCH.tar.gz" -C dist lambdas
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/*.tar.gz

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes -- *.tar.gz SHA256SUMS
