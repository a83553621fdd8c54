"""Assembly as values: what the parser makes, the passes change, and the emitter spells."""
