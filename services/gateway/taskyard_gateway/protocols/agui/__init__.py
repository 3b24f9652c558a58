"""The Agent-User Interaction protocol (AG-UI), for chat front ends."""
