"""One function per command: the only place that joins probes, readers and rules."""
