package cli

// forbidCoreDump does nothing, since Windows writes a dump only where an administrator has asked for one.
func forbidCoreDump() {}
