int late(void) { return 41; }
