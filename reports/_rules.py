"""Prints the rule reference: one rule for `--explain`, or all as docs/rules.md."""

import difflib
import sys
import textwrap
from itertools import groupby

from occlum_verify.common.errors import Failed
from occlum_verify.explain import Rule, rules

_STAGES = ("the file", "complete disassembly", "instructions", "control transfers", "memory")
_FENCES = {"assembly": "asm", "headers": "text", "shell": "sh"}
_LEGENDS = {
    "assembly": "The examples are AT&T assembly for the gs profile, between a label at `_start`"
    " and a `ud2`, under policy 1 unless the rule is policy 2's;"
    " `data` lies in the data segment. `cfi_label` and `cfi_guard r, r32` are the"
    " policy's label and guard, and `confine r, r32` is `mov %r32,%r32; add %gs:0x10000,%r`.",
    "headers": "The examples list the entry point and the program headers: a `LOAD` has an"
    " address, a size and flags, and a `NOTE` a policy version and a profile. The code starts with"
    " its only label.",
}


def explain(name: str) -> str:
    """The entry for a rule or, for the empty name, the list of rules."""
    if not name:
        width = max(map(len, rules()))
        return "".join(
            f"stage {rule.stage}  {rule.name:{width}}  {rule.title}\n" for rule in rules().values()
        )
    rule = rules().get(name.lower().replace("_", "-"))
    if rule is None:
        close = difflib.get_close_matches(name, rules(), 1)
        advice = f"did you mean {close[0]}?" if close else "--explain alone lists the rules"
        raise Failed(f"no rule is named '{name}'; {advice}")
    parts = [f"{rule.name} (stage {rule.stage}): {rule.title}"]
    parts += [_fill(f"{title}: {text}", 80) for title, text in _paragraphs(rule)]
    for title, example in _examples(rule):
        parts.append(f"{title}:\n\n{textwrap.indent(example, '    ')}")
    if rule.kind in _LEGENDS:
        parts.append(_fill(_LEGENDS[rule.kind], 80))
    return "\n\n".join(parts) + "\n"


def markdown() -> str:
    parts = [
        "<!-- Generated from explain/rules.toml by `python -m occlum_verify.reports._rules`. -->",
        "# Rules",
        _fill(
            "Every finding names one of these rules. The names are stable, and"
            " `occlum-verify --explain RULE` prints the same text. [policy.md](policy.md) is the"
            " exact contract."
        ),
        "\n".join(
            ["| Stage | Rule | Meaning |", "|---|---|---|"]
            + [f"| {r.stage} | [`{r.name}`](#{r.name}) | {r.title} |" for r in rules().values()]
        ),
    ]
    for stage, members in groupby(rules().values(), lambda rule: rule.stage):
        parts.append(f"## Stage {stage}: {_STAGES[stage]}")
        if stage == 0:
            parts.append(_fill(_LEGENDS["headers"].replace("The examples", "Some examples")))
        elif stage == 1:
            parts.append(
                _fill(_LEGENDS["assembly"].replace("The examples", "From here on examples"))
            )
        for rule in members:
            parts.append(f"### {rule.name}")
            parts += [_fill(f"**{title}.** {_sentence(text)}") for title, text in _paragraphs(rule)]
            for title, example in _examples(rule):
                parts.append(f"{title}:\n\n```{_FENCES[rule.kind]}\n{example}\n```")
    return "\n\n".join(parts) + "\n"


def _paragraphs(rule: Rule) -> list[tuple[str, str]]:
    fix = f"{rule.hint}." + (f" In the mpx profile, {rule.mpx_hint}." if rule.mpx_hint else "")
    return [("Rule", rule.rule), ("Why", rule.why), ("Fix", _sentence(fix))]


def _examples(rule: Rule) -> list[tuple[str, str]]:
    return [("Bad", rule.bad), ("Good", rule.good)] if rule.bad else [("Good", rule.good)]


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _fill(text: str, width: int = 100) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False, break_long_words=False)


if __name__ == "__main__":
    sys.stdout.write(markdown())
