"""What earlier releases stored, and their programs, held against today's."""
