"""Run `sampan run` on every recorded case of the zoo, and compare its outputs with Paddle's.

Names, dtypes and shapes must be equal, and floats must agree within the model's tolerance.
"""

import sys

from checking import NoAnswerError, Sampan, parse_command_line, report
from zoo.cases import Case


def faults(sampan: Sampan, case: Case) -> list[str]:
    try:
        return case.differences_from_paddle(sampan.run(case))
    except NoAnswerError as error:
        return [str(error)]


def main() -> int:
    sampan, cases = parse_command_line(__doc__)
    return report((str(case), faults(sampan, case)) for case in cases)


if __name__ == "__main__":
    sys.exit(main())
