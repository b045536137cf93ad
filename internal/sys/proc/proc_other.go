//go:build !linux

package proc

import "syscall"

func Attributes() *syscall.SysProcAttr { return nil }
