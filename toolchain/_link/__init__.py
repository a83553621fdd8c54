"""Links objects into a static PIE in the layout that the policy asks for."""
