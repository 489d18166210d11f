name: Hotlap
description: >-
  Installs Hotlap, splits tests by their measured times, and reports new failures, flakes,
  benchmarks and sizes in one pull request comment. It needs no server.
branding: {icon: flag, color: red}

inputs:
  stage:
    description: >-
      "setup" before a job's Hotlap commands, "upload" after them, and "report" in a last job
      that needs the others.
    default: setup
  needs:
    description: For "report", the job's needs context as JSON.
    default: ""
  may-skip:
    description: For "report", the ids of the needed jobs that may be skipped without failing it.
    default: ""
  token:
    description: For "report", the token that writes the comment. With none there is no comment.
    default: ${{ github.token }}
  history:
    description: The name of the history. Workflows that give the same name share it.
    default: default

# A cache entry is found only under the same `path`, and only a relative one is the same on every
# runner and in containers. So .hotlap-history and .hotlap-frozen pass through the workspace.
runs:
  using: composite
  steps:
    - id: start
      shell: bash
      env:
        STAGE: ${{ inputs.stage }}
      run: |
        case "$STAGE" in
          setup | upload | report) ;;
          *) echo '::error::The stage is "setup", "upload" or "report".'; exit 2 ;;
        esac
        if [ "$RUNNER_OS" = Windows ]; then echo "::error::Hotlap needs Linux or macOS."; exit 2; fi
        command -v hotlap > /dev/null || echo installs=true >> "$GITHUB_OUTPUT"
        echo "folder=$(mktemp -d "$RUNNER_TEMP/hotlap-XXXXXX")" >> "$GITHUB_OUTPUT"

    - id: python
      if: steps.start.outputs.installs
      uses: actions/setup-python@v6
      with:
        python-version: ">=3.11"
        update-environment: false
    - name: Install Hotlap beside the job's own Python
      if: steps.start.outputs.installs
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        FOLDER: ${{ steps.start.outputs.folder }}
      run: |
        "$PYTHON" -I -m venv "$FOLDER/venv"
        "$FOLDER/venv/bin/python" -I -m pip install --quiet --disable-pip-version-check uv
        "$FOLDER/venv/bin/uv" pip install --quiet --no-config --python "$FOLDER/venv" "$GITHUB_ACTION_PATH[bench]"
        mkdir "$FOLDER/bin"
        printf '#!/usr/bin/env bash\nexec %q -I -m hotlap "$@"\n' "$FOLDER/venv/bin/python" > "$FOLDER/bin/hotlap"
        chmod +x "$FOLDER/bin/hotlap"
        echo "$FOLDER/bin" >> "$GITHUB_PATH"

    # All shards must split by the same times, though the history may grow while they start. Each
    # offers its copy under the run's key. An entry is never replaced, so all then read the first.
    - id: frozen
      if: inputs.stage == 'setup'
      uses: actions/cache/restore@v5
      with:
        path: .hotlap-frozen
        key: hotlap-frozen-${{ inputs.history }}-${{ github.run_id }}.
    - if: inputs.stage == 'report' || inputs.stage == 'setup' && steps.frozen.outputs.cache-hit != 'true'
      uses: actions/cache/restore@v5
      with:
        path: .hotlap-history
        key: hotlap-history-${{ inputs.history }}.
        restore-keys: hotlap-history-${{ inputs.history }}.
    - id: own
      if: inputs.stage == 'setup' && steps.frozen.outputs.cache-hit != 'true'
      shell: bash
      run: hotlap action freeze .hotlap-history .hotlap-frozen && rm -r .hotlap-history
    - if: steps.own.outcome == 'success'
      uses: actions/cache/save@v5
      with:
        path: .hotlap-frozen
        key: hotlap-frozen-${{ inputs.history }}-${{ github.run_id }}.
    - id: first
      if: steps.own.outcome == 'success'
      uses: actions/cache/restore@v5
      with:
        path: .hotlap-frozen
        key: hotlap-frozen-${{ inputs.history }}-${{ github.run_id }}.
    - id: wait
      name: Wait for another job to finish saving it
      if: steps.first.outcome == 'success' && steps.first.outputs.cache-hit != 'true'
      shell: bash
      run: sleep 5
    - id: again
      if: steps.wait.outcome == 'success'
      uses: actions/cache/restore@v5
      with:
        path: .hotlap-frozen
        key: hotlap-frozen-${{ inputs.history }}-${{ github.run_id }}.
    - if: inputs.stage == 'setup'
      shell: bash
      env:
        FOLDER: ${{ steps.start.outputs.folder }}
        IS_OWN: ${{ steps.again.outcome == 'success' && steps.again.outputs.cache-hit != 'true' }}
      run: |
        if [ "$IS_OWN" = true ]; then
          echo "::notice title=Hotlap::The cache took no entry, so this job uses its own copy of the history."
        fi
        hotlap action begin .hotlap-frozen "$FOLDER/job"
        rm .hotlap-frozen
        echo "HOTLAP_ACTION_DIR=$FOLDER/job" >> "$GITHUB_ENV"

    - id: results
      if: always() && inputs.stage == 'upload' && steps.start.outcome == 'success'
      shell: bash
      env:
        JOB: ${{ github.job }}${{ matrix && format(' ({0})', join(matrix.*, ', ')) || '' }}
      run: |
        file=$(hotlap action pack "$JOB")
        echo "file=$file" >> "$GITHUB_OUTPUT"
        echo "name=hotlap-$(basename "$file" .json)" >> "$GITHUB_OUTPUT"
    - if: always() && steps.results.outcome == 'success'
      uses: actions/upload-artifact@v6
      with:
        name: ${{ steps.results.outputs.name }}
        path: ${{ steps.results.outputs.file }}
        if-no-files-found: error

    - if: inputs.stage == 'report'
      uses: actions/download-artifact@v7
      with:
        pattern: hotlap-results-*
        path: ${{ steps.start.outputs.folder }}/results
    - id: report
      if: inputs.stage == 'report'
      shell: bash
      env:
        FOLDER: ${{ steps.start.outputs.folder }}
        NEEDS: ${{ inputs.needs }}
        MAY_SKIP: ${{ inputs.may-skip }}
        HOTLAP_GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        status=0
        hotlap action report "$FOLDER/results" .hotlap-history --needs "$NEEDS" --may-skip "$MAY_SKIP" || status=$?
        if [ $status -le 1 ] && [ -d .hotlap-history ]; then echo saves=true >> "$GITHUB_OUTPUT"; fi
        exit $status
    - if: always() && steps.report.outputs.saves
      uses: actions/cache/save@v5
      with:
        path: .hotlap-history
        key: hotlap-history-${{ inputs.history }}.${{ github.run_id }}-${{ github.run_attempt }}
    - if: always() && inputs.stage == 'report'
      shell: bash
      run: rm -rf .hotlap-history
