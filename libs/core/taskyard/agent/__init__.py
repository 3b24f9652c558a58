"""Agents: declaring tools (`agent`, `tool`, `loading`), and running their steps (`worker`, `attempt`)."""
