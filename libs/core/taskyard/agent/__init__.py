"""Agents: declaring tools (`agent`, `tools`, `loading`), and running their steps (`worker`, `attempts`)."""
