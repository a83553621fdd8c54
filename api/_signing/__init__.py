"""The key, the trust store and the audit log."""
