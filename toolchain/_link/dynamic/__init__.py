"""Links modules, and the programs that load them. docs/modules.md has the conventions."""
