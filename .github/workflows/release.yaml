# Pushing the tag vVERSION publishes that version under this repository's owner.
# The repository variable REGISTRY is the host of an OCI registry. One that does not accept the workflow's own
# token also needs the variable REGISTRY_USER and the secret REGISTRY_TOKEN.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the tag and the registry before anything is built
        env:
          REGISTRY: ${{ vars.REGISTRY }}
        run: |
          : "${REGISTRY:?set this repository variable to the host of an OCI registry}"
          version=$(python3 -c 'import gatekeeper; print(gatekeeper.__version__)')
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "the tag is $GITHUB_REF_NAME, but gatekeeper/__init__.py says $version" >&2
            exit 1
          fi

  test:
    needs: check
    uses: ./.github/workflows/test.yaml

  plugin:
    needs: check
    strategy:
      matrix:
        # The oldest images that are supported, since a program needs a C library as new as the one that it packs.
        include:
          - {runner: ubuntu-24.04, platform: linux-amd64}
          - {runner: ubuntu-24.04-arm, platform: linux-arm64}
          - {runner: macos-15, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .github/release/plugin.sh ${{ matrix.platform }}
      - uses: actions/upload-artifact@v6
        with:
          name: plugin-${{ matrix.platform }}
          path: dist/
          if-no-files-found: error

  publish:
    needs: [test, plugin]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v7
        with:
          pattern: plugin-*
          merge-multiple: true
          path: dist/
      - name: Name the release
        # A registry takes no capitals.
        run: |
          {
            echo "OWNED=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}"
            echo "VERSION=${GITHUB_REF_NAME#v}"
            echo "HOMEPAGE=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          } >> "$GITHUB_ENV"
      - name: Build the wheel, the chart, install.yaml and the krew manifest
        run: |
          pip wheel --no-deps --wheel-dir dist .
          pip install --constraint constraints.txt "$(echo dist/*.whl)[sandbox]"
          python .github/release/assets.py dist "$OWNED/quota-gatekeeper" "$HOMEPAGE"
      - name: Run the wheel's demo outside the checkout
        working-directory: ${{ runner.temp }}
        run: gatekeeper demo
      - uses: docker/setup-qemu-action@v4
      - uses: docker/setup-buildx-action@v4
      - uses: docker/login-action@v4
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_TOKEN || github.token }}
      - name: Start the image on each architecture, as the chart does
        run: |
          for platform in linux/amd64 linux/arm64; do
            docker buildx build --platform "$platform" --load --tag candidate .
            docker run --rm --interactive --platform "$platform" --read-only --cap-drop ALL --network none \
              candidate simulate - < manifests/examples/queues.yaml
          done
      - name: Push the image and the chart
        run: |
          docker buildx build --platform linux/amd64,linux/arm64 --push --tag "$OWNED/quota-gatekeeper:$VERSION" \
            --label "org.opencontainers.image.source=$HOMEPAGE" .
          # Helm falls back on Docker's credentials.
          "$(python -m gatekeeper.sandbox.programs helm)" push "dist/quota-gatekeeper-$VERSION.tgz" "oci://$OWNED/charts"
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
