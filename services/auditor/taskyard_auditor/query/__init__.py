"""What the auditor can be asked: lists of tasks, exports, whether the chain is whole, and gauges."""
