package cli

import (
	"os"
	"runtime/debug"
)

// abortOnPanic makes a panic or a fatal error on any goroutine end the program with SIGABRT. Otherwise Go would exit
// with status 2, which in Assay means bad usage, and after which service managers are told not to restart the program.
func abortOnPanic() {
	if os.Getenv("GOTRACEBACK") != "crash" { // that value is how a user asks for a core dump
		forbidCoreDump()
	}
	debug.SetTraceback("crash")
}
