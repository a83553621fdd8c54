"""The Prometheus metrics of one API node. No label comes from a client."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "occlum_requests", "Requests answered", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "occlum_request_seconds",
            "Time to answer a request",
            ["route"],
            buckets=(0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 300),
            registry=registry,
        )
        self.files = Counter(
            "occlum_files", "Files of finished jobs", ["outcome"], registry=registry
        )
        self.cache = Counter(
            "occlum_cache", "Files whose verdict was known or not", ["result"], registry=registry
        )
        self.signatures = Counter("occlum_signatures", "Signatures made", registry=registry)
        self.pending = Gauge("occlum_queue_depth", "Files queued or running", registry=registry)
        self.stored = Gauge("occlum_stored_bytes", "Size of the store", registry=registry)
