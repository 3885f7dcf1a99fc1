"""Scripts for working on truepose itself."""
