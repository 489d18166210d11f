"""A resumed job gives the verdict that a fresh one would."""

import shutil

import pytest

from tests.project import USERS, job

CHECKOUT = "- uses: actions/checkout@v4\n"
INSTALL = '- {name: Install, run: \'echo install >> "$TRACE"; cp lib "$RUNNER_TEMP"\'}\n'
TEST = '- {name: Test, run: \'echo test >> "$TRACE"; sh "$RUNNER_TEMP/lib" && sh check\'}\n'
FORMAT = "! grep -q ugly code || { sed -i s/ugly/neat/ code; rm -f junk; exit 1; }"


def resume(project, *arguments, status=0):
    project.trace_file.write_text("")
    outcome = project.hotlap("rerun", *(arguments or ["--from-step"]))
    assert outcome.status == status, outcome.text
    return outcome


@pytest.mark.parametrize("user", USERS)
def test_a_formatter_that_fixed_files_and_failed_fails_again(project, user):
    project.use_sandbox(user)
    for name in ("code", "junk", "version"):
        project.write(name, "ugly\n")
    steps = f"""
        - uses: actions/checkout@v4
        - run: echo 1.0 > version
        - run: cat version junk >> "$TRACE"; {FORMAT}
        - {{if: always(), run: echo later >> junk}}
        """
    project.run_steps(steps, status=1)
    for _ in range(2):
        again = resume(project, status=1)
        assert again.trace == ["1.0", "ugly"]
        assert "had changed in code, junk" in again.out

    assert project.hotlap("shell", "-c", "echo by hand > code").status == 0
    assert "left them: code, version" in resume(project).out


@pytest.mark.parametrize(
    "steps",
    [
        f"{CHECKOUT}- {{id: format, background: true, run: '{FORMAT}'}}\n"
        "- run: until grep -q neat code; do sleep 0.02; done\n- wait: format\n",
        f"- run: git clone -q https://github.com/example/widgets .\n- run: '{FORMAT}'\n",
    ],
    ids=["in the background", "in a script's clone"],
)
def test_so_does_one(project, steps):
    project.write("code", "ugly\n")
    project.run_steps(steps, status=1)
    assert "had changed in code" in resume(project, status=1).out


def test_a_file_that_two_steps_wrote_takes_both_to_write_again(project):
    project.write("code", "a\n")
    steps = '- {name: First, run: echo b >> code}\n- run: echo c >> code; echo $(cat code) >> "$TRACE"; exit 1'
    project.run_steps(CHECKOUT + steps, status=1)
    again = resume(project, status=1)
    assert again.trace == ["a b c"]
    assert 'went back to "First", as it wrote code, as a later step did' in again.out


def test_a_resume_goes_back_to_the_step_that_first_read_an_edited_file(project, access_times):
    project.write("lib", "exit 1")
    project.write("check", "exit 1")
    project.run_steps(CHECKOUT + INSTALL + TEST, status=1)
    project.write("check", "exit 2")
    assert resume(project, status=1).trace == ["test"]
    project.write("lib", "exit 0")
    again = resume(project, status=1)
    assert again.trace == ["install", "test"]
    assert 'went back to "Install", as it read lib, which you have edited' in again.out

    project.write("check", "exit 0")
    project.write("lib", "exit 3")  # With the copy that is installed, the job would pass.
    assert resume(project, status=1).trace == ["install", "test"]


def test_a_resume_that_fails_before_its_first_step_still_has_to_go_back(project, access_times):
    project.write("lib", "exit 0")
    project.write("check", "exit 1")
    project.run_steps(CHECKOUT + INSTALL + TEST, status=1)
    project.write("lib", "exit 1")
    project.write("check", "exit 0")
    project.workflow(job(CHECKOUT + INSTALL + TEST + "- uses: example/missing@v1\n"))
    assert resume(project, status=1).trace == []
    project.workflow(job(CHECKOUT + INSTALL + TEST))
    assert resume(project, status=1).trace == ["install", "test"]


def test_the_user_can_choose_the_step_but_not_skip_one_that_failed(project, access_times):
    project.write("lib", "exit 0")
    project.write("check", "exit 1")
    install = INSTALL.replace("Install", '"Install ${{ matrix.n }}"')
    steps = CHECKOUT + install + TEST + "- {id: last, run: exit 0}\n"
    project.run_steps(steps, status=1, strategy="{matrix: {n: [1]}}")
    assert "hotlap rerun 2 --from 'Install 1'" in resume(project, status=1).out
    assert resume(project, "--from", "Install 1", status=1).trace == ["install", "test"]
    assert 'did you mean "Test"' in resume(project, "--from", "Tets", status=2).err
    late = resume(project, "--from", "last", status=1)
    assert late.trace == ["test"] and "has not passed" in late.out

    project.write("lib", "exit 1")
    project.write("check", "exit 0")
    chosen = resume(project, "--from", "test")
    assert chosen.trace == ["test"]
    assert '--from passed over "Install 1", though it read lib' in chosen.out


def test_a_step_that_was_added_may_have_read_what_only_a_later_one_had(project, access_times):
    project.write("lib", "exit 0")
    project.write("check", "exit 1")
    test = TEST.replace('sh "$RUNNER_TEMP/lib"', 'cat lib && sh "$RUNNER_TEMP/lib"')
    project.run_steps(CHECKOUT + test, status=1)
    project.workflow(job(CHECKOUT + INSTALL + test))
    assert resume(project, status=1).trace == ["install", "test"]
    project.write("lib", "exit 1")
    project.write("check", "exit 0")
    assert 'went back to "Install", as it may have read' in resume(project, status=1).out


def test_a_step_that_was_passed_over_runs_at_the_next_resume(project, access_times):
    project.write("lib", "exit 0")
    project.write("check", "exit 1")
    project.run_steps(CHECKOUT + INSTALL + TEST, status=1)
    project.write("lib", "exit 1")
    assert resume(project, "--from", "Test", status=1).trace == ["test"]
    project.write("check", "exit 0")
    assert 'went back to "Install", as it read lib' in resume(project, status=1).out


@pytest.mark.parametrize("user", USERS)
def test_a_formatter_that_committed_its_fixes_fails_again(project, user):
    project.use_sandbox(user)
    project.write("code", "ugly\n")
    project.write("notes", "")
    commit = "git checkout -b fix; git -c user.name=a -c user.email=a@example.com commit -am fix"
    script = f"sed -i s/ugly/neat/ code; git diff --quiet HEAD code || {{ {commit}; exit 7; }}"
    project.run_steps(f'{CHECKOUT}- run: cat notes >> "$TRACE"; {script}', status=1)
    assert project.hotlap("shell", "-c", "echo by hand > notes").status == 0
    for _ in range(2):
        again = resume(project, status=1)
        assert "as a later step moved HEAD" in again.out and "exit code 7" in again.out
        assert again.trace == ["by hand"]


@pytest.mark.parametrize(
    "install, test",
    [
        ("test -f package/old", "true"),
        ("ls > ~/index", "grep package ~/index"),
        ("mkdir -p build; cp -r package build || true", "test -f build/package/old"),
    ],
    ids=["found", "listed", "copied"],
)
def test_nothing_remains_of_a_file_that_was_removed(project, install, test):
    project.use_sandbox()
    project.write("package/old", "")
    project.write("check", "exit 1")
    project.run_steps(f"{CHECKOUT}- run: {install}\n- run: {test} && sh check", status=1)
    shutil.rmtree(project.root / "package")
    project.write("check", "exit 0")
    assert "as you removed package/old" in resume(project, status=1).out


@pytest.mark.parametrize(
    "script, goes_back",
    [
        ('git archive HEAD | tar -xC "$RUNNER_TEMP"', True),
        ('git clone -q . "$RUNNER_TEMP/c"; mv "$RUNNER_TEMP"/c/lib "$RUNNER_TEMP"; rm -rf "$RUNNER_TEMP/c"', True),
        ('git log -1; touch "$RUNNER_TEMP/lib"', False),
    ],
)  # fmt: skip
def test_a_step_that_copies_the_source_with_git_sees_every_edit(project, script, goes_back):
    project.write("lib", "exit 0")
    project.write("check", "exit 1")
    project.run_steps(f"{CHECKOUT}- run: {script}\n{TEST}", status=1)
    project.write("lib", "exit 1")
    project.write("check", "exit 0")
    assert ("went back" in resume(project, status=int(goes_back)).out) == goes_back


CALLED = """
on: {workflow_call: {inputs: {direct: {type: string}, indirect: {type: string}}}}
env: {NAMED: "0", UNNAMED: "0", PASSED: "${{ inputs.indirect }}"}
defaults: {run: {shell: sh}}
jobs:
  a:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - {name: First, run: "true"}
      - name: Install
        run: |
          true
          echo ${{ inputs.direct }} $NAMED $PASSED
      - run: exit 1
"""
CALLER = (
    'on: push\njobs: {c: {uses: ./.github/workflows/c.yml, with: {direct: "0", indirect: "0"}}}'
)


def test_a_resume_goes_back_to_a_step_whose_values_have_changed(project):
    texts = {"c.yml": CALLED, "w.yml": CALLER}
    for name, text in texts.items():
        project.workflow(text, name)
    project.run(status=1)
    for old, new, expected in (
        (' {direct: "0"', ' {direct: "1"', '"Install", as inputs.direct has changed'),
        ('indirect: "0"', 'indirect: "1"', '"Install", as the variable PASSED has changed'),
        ('{NAMED: "0"', '{NAMED: "1"', '"Install", as the variable NAMED has changed'),
        ('UNNAMED: "0"', 'UNNAMED: "1"', "the new values of NAMED, PASSED, UNNAMED"),
        ("shell: sh", "shell: bash", '"First", as the defaults for scripts have changed'),
    ):
        texts = {name: text.replace(old, new) for name, text in texts.items()}
        for name, text in texts.items():
            project.workflow(text, name)
        assert expected in resume(project, status=1).out
    assert "went back" not in resume(project, status=1).out


@pytest.mark.parametrize("uses", ["$/inner", "example/replaced@v1", "./outer"])
def test_a_resume_goes_back_to_a_step_whose_action_was_edited(project, uses):
    def write_action(folder, step):
        project.write(f"{folder}/action.yml", f"runs: {{using: composite, steps: [{step}]}}")

    write_action("outer", "{uses: $/inner}")
    write_action("inner", "{shell: sh, run: 'echo old >> \"$TRACE\"'}")
    flags = ("--action", "example/replaced=./inner")
    project.run_steps(f"{CHECKOUT}- uses: {uses}\n- run: exit 1", *flags, status=1)
    project.write("other", "")
    assert resume(project, status=1).trace == []
    write_action("inner", "{shell: sh, run: 'echo newer >> \"$TRACE\"'}")
    assert resume(project, status=1).trace == ["newer"]
    assert resume(project, status=1).trace == []


def test_every_later_attempt_says_that_a_kept_job_has_not_seen_the_edits(project):
    lint = '{runs-on: self-hosted, steps: [run: "true"]}'
    project.workflow(f"on: push\njobs: {{lint: {lint}, a: {lint.replace('true', 'false')}}}")
    project.commit()
    project.run(status=1)
    assert "not seen the edits" not in resume(project, status=1).out
    project.write("code", "")
    for _ in range(2):
        assert "the jobs that were kept have not seen the edits" in resume(project, status=1).out


def test_a_step_that_has_run_cannot_be_skipped_afterwards(project):
    project.run_steps('- {name: Install, run: "true"}\n- run: exit 1', "--cold", status=1)
    again = resume(project, "--from-step", "--skip-step", "Install", "--refresh", status=1)
    assert '"Install" is to be skipped, but had run' in again.out
    assert "no step that ran" not in again.out


def test_an_edit_outside_a_sparse_checkout_is_no_removal(project):
    project.write("wanted/file", "")
    project.write("other/file", "")
    steps = "- {uses: actions/checkout@v4, with: {sparse-checkout: wanted}}\n- run: exit 1"
    project.run_steps(steps, status=1)
    project.write("other/file", "edited")
    assert "went back" not in resume(project, status=1).out


def test_a_cache_that_a_resumed_job_saved_serves_only_the_attempts_with_that_job(project):
    project.use_sandbox()
    project.workflow("""
        on: push
        jobs:
          a:
            runs-on: self-hosted
            steps:
              - {id: c, uses: actions/cache@v4, with: {path: ~/tool, key: k}}
              - run: test -f ~/tool
          b:
            needs: a
            runs-on: self-hosted
            steps:
              - uses: actions/cache@v4
                with: {path: ~/tool, key: k2, restore-keys: k, fail-on-cache-miss: true}
              - run: test -f ~/tool && echo found >> "$TRACE"; test $GITHUB_RUN_ATTEMPT = 4
        """)
    project.run(status=1)
    assert project.hotlap("shell", "-c", "touch ~/tool").status == 0
    assert resume(project, status=1).trace == ["found"]
    assert resume(project, "--failed", status=1).trace == ["found"]
    assert resume(project, "--failed").trace == ["found"]
    assert "Cache not found" in project.run(status=1).text
    assert "Cache not found" in project.hotlap("rerun", "2").text


@pytest.mark.parametrize("later", ["", "- run: cat lib\n"], ids=["removed", "moved"])
def test_the_next_step_may_have_read_what_a_dropped_one_had(project, access_times, later):
    project.write("lib", "exit 0")
    project.write("check", "exit 1")
    project.run_steps(f"{CHECKOUT}- run: cat lib\n{INSTALL}{TEST}", status=1)
    project.workflow(job(CHECKOUT + INSTALL + later + TEST))
    project.write("lib", "exit 1")
    project.write("check", "exit 0")
    assert resume(project, status=1).trace == ["install", "test"]


def test_every_later_attempt_names_the_variables_and_flags_that_steps_have_not_seen(project):
    steps = '- run: "true"\n- {name: Install, run: echo $EXTRA}\n- run: exit 1'
    project.run_steps(steps, status=1)
    flagged = resume(project, "--from-step", "--env", "EXTRA=new", status=1)
    assert '"Install", as the variable EXTRA has changed' in flagged.out
    for outcome in (flagged, resume(project, status=1)):
        assert "have not seen the new values of EXTRA" in outcome.out
        assert "has not seen the new flags" in outcome.out
    assert "not seen" not in resume(project, "last", status=1).out
    assert "not seen" not in resume(project, status=1).out


def test_a_resume_goes_back_for_another_number_of_shards(project):
    steps = '- run: echo ${{ strategy.job-total }} >> "$TRACE"\n- run: exit 1'
    project.run_steps(steps, status=1, strategy="{fail-fast: false, matrix: {n: [0, 1]}}")
    project.workflow(job(steps, strategy="{fail-fast: false, matrix: {n: [0]}}"))
    assert resume(project, status=1).trace == ["1"]


def test_the_steps_that_are_passed_over_count_towards_the_time_limit(project):
    steps = "- run: sleep 2\n- run: test $GITHUB_RUN_ATTEMPT = 2 && sleep 0.5"
    project.run_steps(steps, status=1)
    project.workflow(job(steps, **{"timeout-minutes": 0.035}))
    assert "it ran past its limit" in resume(project, status=1).out


def test_an_own_action_that_reaches_out_of_its_folder_sees_every_edit(project):
    step = "{shell: sh, run: 'sh $GITHUB_ACTION_PATH/../install'}"
    project.write("action/action.yml", f"runs: {{using: composite, steps: [{step}]}}")
    project.write("install", "")
    project.run_steps("- uses: $/action\n- run: exit 1", status=1)
    project.write("install", 'echo new >> "$TRACE"')
    assert resume(project, status=1).trace == ["new"]


def test_a_background_step_that_runs_again_leaves_none_of_its_variables(project, access_times):
    project.write("names", "OLD=1")
    steps = """
        - uses: actions/checkout@v4
        - {id: b, background: true, run: cat names >> $GITHUB_ENV}
        - wait: b
        - run: echo "$OLD,$NEW" >> "$TRACE"; exit 1
        """
    project.run_steps(steps, status=1)
    assert resume(project, status=1).trace == ["1,"]
    project.write("names", "NEW=2")
    assert resume(project, status=1).trace == [",2"]


def test_a_step_that_hashes_files_sees_one_that_is_added(project):
    skipped = "- {if: \"hashFiles('**/*.txt') != ''\", run: echo ran >> $TRACE}\n"
    project.run_steps(f"{CHECKOUT}{skipped}- run: exit 1", status=1)
    project.write("code.py", "")
    assert resume(project, status=1).trace == []
    project.write("docs/requirements.txt", "")
    assert resume(project, status=1).trace == ["ran"]


def test_a_checkout_that_runs_again_starts_afresh_but_for_a_shells_changes(project):
    for name in ("notes", "gone", "check"):
        project.write(name, "exit 1\n")
    checkout = "- {uses: actions/checkout@v4, with: {clean: false}}\n"
    steps = f'{checkout}- run: echo $(ls; cat notes) >> "$TRACE"; touch built\n- run: sh check'
    project.run_steps(steps, status=1)
    assert project.hotlap("shell", "-c", "echo mine > notes; touch new; git add new").status == 0
    (project.root / "gone").unlink()
    project.write("check", "exit 2\n")
    project.workflow(job(steps.replace("clean: false", "ref: missing")))
    assert resume(project, status=1).trace == []
    project.workflow(job(steps))
    assert resume(project, status=1).trace == ["check new notes mine"]
    assert "b/new" in project.hotlap("diff").out
    project.write(".gitmodules", "")
    assert resume(project, status=1).trace == ["check new notes mine"]


def test_a_checkout_that_ran_again_does_not_count_as_reading_the_edits(project):
    for name in ("notes", "gone", "check"):
        project.write(name, "exit 1\n")
    project.run_steps(CHECKOUT + "- run: sh check", status=1)
    assert project.hotlap("shell", "-c", "echo mine > notes").status == 0
    (project.root / "gone").unlink()
    project.write("check", "exit 2\n")
    assert "went back" in resume(project, status=1).out
    project.write("check", "grep mine notes\n")
    assert "went back" not in resume(project).out


def test_a_submodule_that_is_added_is_checked_out(project):
    library = project.on_github("example/library")
    library.write("value", "")
    library.commit()
    steps = "- {uses: actions/checkout@v4, with: {submodules: true}}\n- run: test -f library/value"
    project.run_steps(steps, status=1)
    project.git("submodule", "add", "-q", "https://github.com/example/library", "library")
    assert "as you changed the submodules" in resume(project).out


def test_a_resume_from_another_branch_says_which_ref_it_has(project):
    project.run_steps("- run: exit 1", status=1)
    project.git("checkout", "-qb", "other")
    project.write("code", "")
    assert (
        "those of other, but github.ref is still refs/heads/main" in resume(project, status=1).out
    )


def test_a_later_job_gets_the_newest_cache_of_a_job_that_was_resumed_twice(project):
    project.workflow("""
        on: push
        jobs:
          a:
            runs-on: self-hosted
            steps:
              - uses: actions/checkout@v4
              - {uses: actions/cache/save@v4, with: {path: lib, key: '${{ github.run_id }}'}}
              - run: sh check
          b:
            needs: a
            runs-on: self-hosted
            steps:
              - {uses: actions/cache/restore@v4, with: {path: lib, key: '${{ github.run_id }}'}}
              - run: cat lib >> "$TRACE"
        """)
    project.write("lib", "first\n")
    project.write("check", "false\n")
    project.run(status=1)
    project.write("lib", "second\n")
    resume(project, "--from", "Run actions/cache/save@v4", status=1)
    project.write("check", "true\n")
    assert resume(project).trace == ["second"]


def test_what_a_job_cached_of_a_kept_jobs_work_reaches_no_fresh_run(project):
    project.workflow("""
        on: push
        jobs:
          build:
            runs-on: self-hosted
            steps:
              - uses: actions/checkout@v4
              - {uses: actions/upload-artifact@v4, with: {name: lib, path: lib}}
          lint:
            needs: build
            runs-on: self-hosted
            steps: [{uses: actions/checkout@v4}, {run: sh check}]
          test:
            needs: lint
            runs-on: self-hosted
            steps:
              - uses: actions/checkout@v4
              - {id: c, uses: actions/cache@v4, with: {path: env, key: "${{ hashFiles('lib') }}"}}
              - if: steps.c.outputs.cache-hit != 'true'
                uses: actions/download-artifact@v4
                with: {name: lib, path: env}
              - run: cat env/lib >> "$TRACE"
        """)
    project.write("lib", "old\n")
    project.write("check", "false\n")
    project.run(status=1)
    project.write("lib", "new\n")
    project.write("check", "true\n")
    assert resume(project).trace == ["old"]
    assert project.run().trace == ["new"]


def test_a_submodule_that_came_from_its_url_is_fetched_again_when_it_moves(project):
    lib = project.on_github("example/lib")
    lib.write("code", "old\n")
    lib.commit()
    project.git("submodule", "add", "https://github.com/example/lib", "lib")
    project.git("submodule", "deinit", "-f", "lib")
    project.commit()
    checkout = "- {uses: actions/checkout@v4, with: {submodules: true}}\n"
    project.run_steps(f'{checkout}- run: cat lib/code >> "$TRACE"; exit 1', status=1)
    project.commit()
    lib.write("code", "new\n")
    project.git("update-index", "--cacheinfo", f"160000,{lib.commit()},lib")
    project.commit()
    assert resume(project, status=1).trace == ["new"]


def test_an_input_takes_its_new_default_unless_it_was_given(project):
    def write(inputs):
        step = '- run: echo ${{ inputs.a }} ${{ inputs.b }} ${{ github.event.inputs.c }} >> "$TRACE"; false'
        on = f"on: {{workflow_dispatch: {{inputs: {{{inputs}}}}}}}"
        project.workflow(job(step).replace("on: push", on))

    write("a: {default: old}, b: {default: old}")
    project.run("workflow_dispatch", "--input", "b=given", status=1)
    write("a: {default: new}, b: {default: new}, c: {default: added}")
    assert resume(project, status=1).trace == ["new given added"]


@pytest.mark.parametrize(
    ("step", "keys"),
    [
        ("{name: Gated, run: 'test -z \"${{ secrets.HUB }}\"'}", {}),
        ("{name: Gated, if: env.HUB, run: exit 1}", {"env": "{HUB: '${{ secrets.HUB }}'}"}),
    ],
    ids=["in a script", "in a condition"],
)
def test_a_step_that_lacked_a_secret_runs_again_once_it_is_given(project, step, keys):
    project.write("check", "false\n")
    project.workflow(job(f"{CHECKOUT}- {step}\n- run: sh check", **keys))
    project.run(status=1)
    project.write("check", "true\n")
    assert (
        'went back to "Gated"' in resume(project, "--from-step", "-s", "HUB=abcdef", status=1).out
    )


def test_a_secret_that_is_given_again_repeats_no_step_and_one_that_is_emptied_does(project):
    project.workflow(job('- run: echo "login ${{ secrets.HUB }}" >> "$TRACE"\n- run: exit 1'))
    project.run("-s", "HUB=abcdef", "-s", "OTHER=", status=1)
    assert resume(project, "--from-step", "-s", "HUB=abcdef", "-s", "OTHER=", status=1).trace == []
    assert resume(project, "--from-step", "-s", "HUB=", "-s", "OTHER=", status=1).trace == [
        "login "
    ]


@pytest.mark.usefixtures("access_times")
def test_git_reads_no_file_of_the_checkout_again_once_its_second_has_passed(project):
    for name in ("lib", "check", "model"):
        project.write(name, "false\n")
    project.run_steps(f"{CHECKOUT}- run: sleep 1\n- run: git status\n{INSTALL}{TEST}", status=1)
    project.write("lib", "true\n")
    assert resume(project, status=1).trace == ["install", "test"]
    project.write("model", "edited\n")
    assert 'resumed at "Test"' in resume(project, status=1).out


def test_git_still_notices_a_change_in_the_second_of_the_checkout(project):
    project.write("code", "ugly\n")
    steps = "- run: echo neat > code\n- run: sleep 1\n- run: git diff --exit-code"
    assert "+neat" in project.run_steps(CHECKOUT + steps, status=1).out


def test_an_upload_after_the_failure_is_not_said_to_have_changed_files(project):
    upload = "- {if: always(), uses: actions/upload-artifact@v4, with: {path: lib}}"
    project.write("lib", "")
    project.run_steps(f"{CHECKOUT}- run: exit 1\n{upload}", status=1)
    assert "not restored" not in resume(project, status=1).out
