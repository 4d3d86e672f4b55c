"""The only code of this package that knows an earlier format. Readers elsewhere know only today's."""
