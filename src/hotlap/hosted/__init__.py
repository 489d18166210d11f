"""The work of `action.yml`: history and one report for a run whose jobs share no machine."""
