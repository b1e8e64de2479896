"""What the command and the console both offer. Import its modules one by one."""
