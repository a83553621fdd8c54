# Copy to .github/workflows/. It expects a checkout of occlum-verify, such as a submodule, in
# vendor/occlum-verify, and a Makefile that leaves its programs in build/.
name: Sandbox
on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      security-events: write # for upload-sarif
      actions: read # for upload-sarif, in a private repository
    steps:
      - uses: actions/checkout@v7
        with:
          submodules: true
          persist-credentials: false
      - name: Build
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "./vendor/occlum-verify[cc]"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
          make CC="$RUNNER_TEMP/venv/bin/occlum-cc" CFLAGS="-O2 -g"
      - uses: ./vendor/occlum-verify
        with:
          files: build
          require-profile: gs
          report: occlum.sarif
          install: "false"
      # Delete this step in a private repository that has no GitHub Code Security.
      - uses: github/codeql-action/upload-sarif@v4
        if: ${{ !cancelled() && hashFiles('occlum.sarif') != '' }}
        with:
          sarif_file: occlum.sarif
          category: occlum-verify
      - uses: actions/upload-artifact@v7
        with:
          name: programs
          path: build
          if-no-files-found: error

  # A job of its own, so that the key is never on a machine that ran the build. It verifies again.
  sign:
    needs: verify
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: release
    steps:
      - uses: actions/checkout@v7
        with:
          submodules: true
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: programs
          path: build
      - uses: ./vendor/occlum-verify
        with:
          files: build
          require-profile: gs
          signing-key: ${{ secrets.OCCLUM_SIGNING_KEY }}
          output: signed/
      - uses: actions/upload-artifact@v7
        with:
          name: signed
          path: signed
          if-no-files-found: error
