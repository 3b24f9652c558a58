"""Plans a text that refers to the previous task of its thread: a reply, a follow-up or an export."""
