"""What a campaign over instructions counted and found."""

from collections import Counter

from occlum_verify.disasm import _zydis


class Tally:
    def __init__(self):
        self.counts = Counter()
        self.found = {}  # the first example for each mnemonic and topic

    def disagree(self, code, topic, detail):
        instruction = _zydis.decode(code, 0)
        self.counts["disagreements"] += 1
        example = f"{code[: instruction.length].hex(' ')} ({_zydis.text(code, 0, 0)}): {detail}"
        self.found.setdefault((instruction.mnemonic, topic), example)

    def topics(self):
        return {topic for _, topic in self.found}

    def report(self):
        """Prints it all, and returns the exit status."""
        for (_, topic), example in sorted(self.found.items()):
            print(f"{topic}: {example}")
        self.counts["disagreements"] += 0
        for name, count in sorted(self.counts.items()):
            print(f"{count:12,} {name}")
        return 1 if self.found else 0
