name: occlum-verify
description: Prove that x86-64 programs obey the Occlum sandbox policy, and sign them.
branding:
  icon: shield
  color: green

inputs:
  files:
    description: Programs, directories or glob patterns, one a line.
    required: true
  require-profile:
    description: Reject programs that were not built for this profile, gs or mpx.
    default: ""
  require-policy:
    description: Reject programs that were built for a policy below this one, 1 or 2.
    default: ""
  report:
    description: >-
      Write a report to this file, on failure too. Its suffix chooses the format: .sarif, .json or
      .xml (JUnit). Without it, findings become annotations.
    default: ""
  signing-key:
    description: An Ed25519 private key in PEM, from a secret. Approved programs are signed.
    default: ""
  trust:
    description: >-
      A trust store. The step fails rather than sign what a loader with this store would refuse.
    default: ""
  output:
    description: The file or directory for signed programs. Without it they are signed in place.
    default: ""
  install:
    description: Set to "false" to use the occlum-verify that is already on PATH.
    default: "true"

runs:
  using: composite
  steps:
    - name: Install occlum-verify
      if: inputs.install != 'false'
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/occlum-verify"
        "$RUNNER_TEMP/occlum-verify/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
        mkdir -p "$RUNNER_TEMP/occlum-verify/commands"
        ln -sf "$RUNNER_TEMP"/occlum-verify/bin/occlum-* "$RUNNER_TEMP/occlum-verify/commands"
        echo "$RUNNER_TEMP/occlum-verify/commands" >> "$GITHUB_PATH"

    # Inputs reach the script as variables, never as its text.
    - name: Verify
      shell: bash
      env:
        FILES: ${{ inputs.files }}
        PROFILE: ${{ inputs.require-profile }}
        POLICY: ${{ inputs.require-policy }}
        REPORT: ${{ inputs.report }}
        TRUST: ${{ inputs.trust }}
        OUTPUT: ${{ inputs.output }}
        OCCLUM_SIGNING_KEY: ${{ inputs.signing-key }}
      run: |
        options=(--format=github)
        if [[ -n $REPORT ]]; then options=("--report=$REPORT"); fi
        if [[ -n $PROFILE ]]; then options+=("--require-profile=$PROFILE"); fi
        if [[ -n $POLICY ]]; then options+=("--require-policy=$POLICY"); fi
        if [[ -n $OCCLUM_SIGNING_KEY ]]; then options+=(--sign=env:OCCLUM_SIGNING_KEY); fi
        if [[ -n $TRUST ]]; then options+=("--trust=$TRUST"); fi
        if [[ -n $OUTPUT ]]; then options+=("--output=$OUTPUT"); fi
        if [[ $OUTPUT == */ ]]; then mkdir -p -- "$OUTPUT"; fi
        # Split on lines only. A pattern that matches nothing stays, and fails as a missing file.
        shopt -s globstar
        IFS=$'\r\n'
        # shellcheck disable=SC2206
        files=($FILES)
        occlum-verify "${options[@]}" -- "${files[@]}"
