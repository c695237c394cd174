"""`minitf doctor`."""

import json

from minitf_hub.console import say
from minitf_hub.formats.output import write_new
from minitf_train.cli.flags import Doctor
from minitf_train.doctor.examination import examine, model_so_far, read_run
from minitf_train.doctor.finding import describe
from minitf_train.doctor.report import render_report


def run(options: Doctor) -> None:
    found = read_run(options.run)
    findings = examine(found, *model_so_far(options.run, found, options.device, options.trust_remote_code))
    step = found.log[-1]["step"] if found.log else 0
    say(f"The run {'ended at' if found.results else 'has not ended, and has reached'} step {step:,}.")
    if not found.data_sample:
        say("Its checkpoint folder holds no sample of the data, so the data and the output weren't checked.")
    if options.output:
        write_new(options.output, render_report(found, findings).encode())
    if options.json:
        report = {"ended": bool(found.results), "step": step, "findings": [finding.as_json() for finding in findings]}
        print(json.dumps(report, ensure_ascii=False, indent=2))
    else:
        print(describe(findings))
