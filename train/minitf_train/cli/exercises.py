"""`minitf exercises`."""

from minitf_hub.errors import UserError, command
from minitf_train.cli.flags import Exercises
from minitf_train.lab.exercises import EXERCISES_FILE, read_answers, write_exercises


def run(options: Exercises) -> None:
    file = options.folder / EXERCISES_FILE
    if not options.check:
        write_exercises(file)
        check = command("minitf", "exercises", options.folder, "--check")
        print(f"Fill in the functions in {file}. To check them: {check}")
        return
    answers = read_answers(file)

    from minitf_train.lab.exercise_checks import check_all
    from minitf_train.lab.exercise_model import run_on

    slips = check_all(answers)
    for name, slip in slips.items():
        print(f"{'passed' if slip is None else 'FAILED'}  {name}{f': {slip}' if slip else ''}")
    if failed := sum(slip is not None for slip in slips.values()):
        raise UserError(f"{len(slips) - failed} of {len(slips)} pass.")
    print(f"\nAll {len(slips)} pass.\n{run_on(answers, options.model)}")
