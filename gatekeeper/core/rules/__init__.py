"""Whether a request may be released, who goes first, and the words for each refusal. Start at `admission`."""
