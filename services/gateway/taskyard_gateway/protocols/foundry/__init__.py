"""What Microsoft Foundry asks of a hosted agent, which includes OpenAI's Responses API."""
