"""What Orka asks of an agent runtime."""
