"""python -m tests.packages [--again] [NAME...]: the table of docs/build-systems.md."""

import argparse
import sys

from tests.packages import campaign
from tests.packages.recipes import RECIPES


def row(name, recipe, outcome):
    words = ("no", "yes")
    approved = f"all {outcome.approved}" if outcome.approved else "no"
    cells = [f"{name} {campaign.version(name)}", recipe.language, recipe.system]
    cells += [words[outcome.builds], approved, words[outcome.passes]]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--again", action="store_true", help="redo the steps that have passed too")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    args = parser.parse_args()
    if unknown := set(args.names) - set(RECIPES):
        parser.error(f"no such package: {', '.join(sorted(unknown))}")
    whole, problems = 0, []
    for name in args.names or RECIPES:
        recipe = RECIPES[name]
        outcome = campaign.attempt(name, recipe, again=args.again)
        print(row(name, recipe, outcome), flush=True)
        whole += bool(outcome.is_whole)
        if bool(outcome.is_whole) == bool(recipe.cause):
            what = (
                "passes, but has a cause stated" if recipe.cause else "fails, for no stated cause"
            )
            problems.append(f"{name} {what}; its logs are in {outcome.folder}")
    if not args.names and whole < campaign.NEEDED:
        problems.append(f"at least {campaign.NEEDED} must get all three")
    print(f"{whole} of {len(args.names or RECIPES)} get all three", *problems, sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
