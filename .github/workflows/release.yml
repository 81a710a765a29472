name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-musl, manylinux: musllinux_1_1}
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, manylinux: "2_28"}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, manylinux: "2_28"}
          - {runner: macos-15, target: aarch64-apple-darwin, manylinux: "off"}
          - {runner: macos-15-intel, target: x86_64-apple-darwin, manylinux: "off"}
          - {runner: windows-2025, target: x86_64-pc-windows-msvc, manylinux: "off", ending: .exe}
    runs-on: ${{ matrix.runner }}
    defaults:
      run: {shell: bash}
    env:
      BINARY: target/${{ matrix.target }}/release/halfhalt${{ matrix.ending }}
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: ${{ matrix.manylinux }}
          rust-toolchain: "1.95"
          args: --release --locked --out wheels
      - run: scripts/bundle "$BINARY" bundles halfhalt-${{ matrix.target }}
      - run: echo yes | "$BINARY" demo
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            wheels
            bundles
  publish:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions: {contents: write, id-token: write}
    steps:
      - uses: actions/checkout@v4
      - run: cargo publish --locked
        env:
          CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}
      - uses: actions/download-artifact@v4
        with: {merge-multiple: true}
      - uses: pypa/gh-action-pypi-publish@release/v1
        with: {packages-dir: wheels}
      - run: gh release create "$GITHUB_REF_NAME" --notes-file CHANGELOG.md bundles/*
        env:
          GH_TOKEN: ${{ github.token }}
