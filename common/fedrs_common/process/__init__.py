"""Being a well-behaved program: options, exit statuses, logs and memory."""
