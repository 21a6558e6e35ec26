"""What each `jaxrl` command does. `jaxrl.cli` imports these only after it has chosen one."""
