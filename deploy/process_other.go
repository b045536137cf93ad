//go:build !linux

package deploy

import "syscall"

func childAttributes() *syscall.SysProcAttr { return nil }
