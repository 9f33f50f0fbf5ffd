"""Probes of the machine. They return facts and judge nothing."""
