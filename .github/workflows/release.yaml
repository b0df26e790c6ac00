name: Release

# A tag names one provider and its version, as capv-vsphere/v1.18.0.
on:
  push:
    tags: ["*/v*"]

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: .ci/run
      - name: Build
        run: |
          registry="ghcr.io/${GITHUB_REPOSITORY,,}"
          cargo xtask release "${GITHUB_REF_NAME%/*}" --registry "$registry"
          # The tag must name the version that was built.
          grep --line-regexp --fixed-strings "$registry/${GITHUB_REF_NAME/\//:}" dist/images.txt
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          xargs --max-args=1 buildah push <dist/images.txt
          # A GitHub release has no folders, and clusterctl's repository needs them.
          tar --create --gzip --file manifests.tar.gz --directory dist \
            --exclude archives --exclude clusterctl.yaml --exclude SHA256SUMS .
          mv manifests.tar.gz dist/archives/
          (cd dist/archives && sha256sum -- *.tar.gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/archives/*
