"""What several passes need to know about code: liveness, ranges, and who calls whom."""
