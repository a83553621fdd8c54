"""The Prometheus metrics of one API node. No label comes from a client."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"occlum_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"occlum_{name}", text, labels, registry=registry)

        self.requests = counter("requests", "Requests answered", "route", "status")
        self.seconds = Histogram(
            "occlum_request_seconds",
            "Time to answer a request",
            ["route"],
            buckets=(0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 300),
            registry=registry,
        )
        self.files = counter("files", "Files of finished jobs", "outcome")
        for outcome in ("approved", "rejected", "error", "cancelled"):
            self.files.labels(outcome)  # so that the first of each shows as an increase
        self.cache = counter("cache", "Files whose verdict was known or not", "result")
        self.signatures = counter("signatures", "Signatures made")
        self.refusals = counter("signatures_refused", "Signatures that the trust store forbade")
        self.pending = gauge("queue_depth", "Files queued or running")
        self.oldest = gauge("oldest_job_seconds", "Age of the oldest unfinished job")
        self.stored = gauge("stored_bytes", "Size of the store")
        self.free = gauge("disk_free_bytes", "Room on the store's disk")
        self.ready = gauge("ready", "1 if this part passes /readyz", "part")
        self.stale = gauge("reload_failed", "1 if the last SIGHUP kept the old one", "file")
