"""The only code of this package that knows an earlier format. It upgrades what is read, and rewrites no file."""
