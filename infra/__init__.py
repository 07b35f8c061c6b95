"""The stack's templates, and the tools that package, deploy and emulate it."""
