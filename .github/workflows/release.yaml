# Publishes the binaries, the image and the chart for a tag. docs/development/releasing.md says how to set it up.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}

jobs:
  check:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      prefix: ${{ steps.names.outputs.prefix }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: names
        name: Check the tag and the registry
        env:
          OWNER: ${{ vars.REGISTRY_OWNER || github.repository_owner }}
        run: |
          fail() { echo "::error::$1"; exit 1; }
          version=$(.ci/version)
          [[ $GITHUB_REF_NAME == "v$version" ]] || fail "the tag is $GITHUB_REF_NAME, but the crate's version is $version"
          grep -qxF "## $version" CHANGELOG.md || fail "CHANGELOG.md has no heading for $version"
          [[ $REGISTRY ]] || fail "set the repository's variable REGISTRY to the host of an OCI registry"
          printf '%s\n' "version=$version" "prefix=$REGISTRY/${OWNER,,}" >> "$GITHUB_OUTPUT"

  build:
    needs: check
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.check.outputs.prefix }}/burstscale:${{ needs.check.outputs.version }}-${{ matrix.arch }}
      ARCHIVE: burstscale-${{ needs.check.outputs.version }}-linux-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the image, with the dist profile
        run: |
          docker build --tag "$IMAGE" .
          [[ $(docker run --rm "$IMAGE" --version) == "burstscale ${GITHUB_REF_NAME#v}" ]]
      # The image's own binary: it is built once, and wants no newer glibc than the image has.
      - name: Pack the binary
        run: |
          mkdir "$ARCHIVE"
          docker cp "$(docker create "$IMAGE"):/usr/local/bin/burstscale" "$ARCHIVE"
          cp LICENSE CHANGELOG.md conf/burstscale.service "$ARCHIVE"
          "$ARCHIVE/burstscale" schema > "$ARCHIVE/burstscale.schema.json"
          tar -czf "$ARCHIVE.tar.gz" "$ARCHIVE"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: ${{ env.ARCHIVE }}.tar.gz
      - name: Push the image of this architecture
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<< "$PASSWORD"
          docker push "$IMAGE"

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      PREFIX: ${{ needs.check.outputs.prefix }}
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: assets
          merge-multiple: true
      - name: Pack the chart, with the image's name in its values
        run: |
          sed -i -e '/# No image is published/d' -e "s|registry.example/|$PREFIX/|" conf/helm/values.yaml
          cp LICENSE conf/helm
          helm package conf/helm --destination assets
      - name: Push the image and the chart
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<< "$PASSWORD"
          docker buildx imagetools create --tag "$PREFIX/burstscale:$VERSION" "$PREFIX/burstscale:$VERSION"-{amd64,arm64}
          helm registry login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<< "$PASSWORD"
          helm push "assets/burstscale-$VERSION.tgz" "oci://$PREFIX/charts"
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd assets && sha256sum burstscale-* > SHA256SUMS)
          awk -v heading="## $VERSION" '/^## / { wanted = $0 == heading; next } wanted' CHANGELOG.md > notes.md
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "$VERSION" --notes-file notes.md assets/*
