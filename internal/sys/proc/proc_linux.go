package proc

import "syscall"

// Attributes returns process attributes that make a child die with its parent, even if the parent is killed with
// SIGKILL. The child gets its own process group, so that a Ctrl-C in the terminal reaches only the parent.
func Attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
