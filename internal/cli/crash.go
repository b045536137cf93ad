package cli

import (
	"os"
	"runtime/debug"
)

// abortOnPanic has a panic or a fatal error on any goroutine end the program with SIGABRT. Go would exit with status
// 2, which here means bad usage, and which a service manager is told never to restart.
func abortOnPanic() {
	if os.Getenv("GOTRACEBACK") != "crash" { // with which a user asks for a core dump
		forbidCoreDump()
	}
	debug.SetTraceback("crash")
}
