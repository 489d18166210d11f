"""`hotlap completion`."""

import click

# Each script hands the line up to the cursor back to this command, and offers what it prints.
_SCRIPTS = {
    "bash": """\
_hotlap() {
    local word
    COMPREPLY=()
    while IFS= read -r word; do
        COMPREPLY+=("$(printf %q "$word")")
    done < <("$1" completion bash --line "${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
}
complete -o default -F _hotlap hotlap""",
    "zsh": """\
#compdef hotlap
_hotlap() {
    local line="${(j: :)words[1,CURRENT-1]} $PREFIX"
    local -a found=(${(f)"$($words[1] completion zsh --line "$line" 2>/dev/null)"})
    compset -P 1 '--[^=]#='
    compadd -a found || _files
}
if [[ $funcstack[1] == _hotlap ]]; then _hotlap; else compdef _hotlap hotlap; fi""",
    "fish": """\
function __hotlap_complete
    set -l word (commandline -ct)
    set -l found (hotlap completion fish --line (commandline -cp | string collect) 2>/dev/null)
    if set -q found[1]
        set -l flag (string match -r -- '^--[^=]*=' "$word")
        printf '%s\\n' "$flag"$found
    else
        __fish_complete_path "$word"
    end
end
complete -c hotlap -f -a '(__hotlap_complete)'""",
}


@click.command()
@click.argument("shell", type=click.Choice(list(_SCRIPTS)))
@click.option("--line", hidden=True)
@click.pass_context
def command(context: click.Context, shell: str, line: str | None) -> None:
    """Print a script that completes commands, flags, events, jobs, workflows and runs.

    \b
    In ~/.bashrc:                    eval "$(hotlap completion bash)"
    In ~/.zshrc, after compinit:     eval "$(hotlap completion zsh)"
    In ~/.config/fish/config.fish:   hotlap completion fish | source
    """
    if line is None:
        click.echo(_SCRIPTS[shell])
        return
    from hotlap.cli.commands.setup.suggestions import suggestions

    for word in suggestions(context.find_root(), line):
        click.echo(word)
