"""Prints, as JSON, what the first release's Python API makes of the study that it is given."""

import json
import sys

import yaml

import autotune


def described(profile):
    text = yaml.safe_load(profile.text())
    return [profile.settings, profile.baseline, profile.confirmed, text]


def refusal(call, name):
    try:
        call(name)
    except autotune.AutotuneError as error:
        return [type(error).__name__, error.exit_code, bool(error.message), bool(error.remedy)]
    raise AssertionError(f"{name} was not refused")


if __name__ == "__main__":
    study = autotune.load_study(sys.argv[1], results_dir="results")
    shipped = autotune.load_profile(f"results/{study.name}/profile.yaml")
    answers = {
        "study": [study.name, study.verdict, study.result()],
        "trials": [study.trials(), study.trials(all=True)],
        "profiles": [described(each) for each in (study.profile(), study.profile(0), shipped)],
        "apply": autotune.apply_profile(shipped, dry_run=True),
        "revert": autotune.revert_profile(),
        "errors": [refusal(call, "x") for call in (autotune.load_study, autotune.load_profile)],
    }
    print(json.dumps(answers))
