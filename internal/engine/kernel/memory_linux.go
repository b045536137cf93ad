package kernel

import "golang.org/x/sys/unix"

// adviseHugePages asks Linux to back the memory with huge pages. A failure is ignored, because it only costs speed.
func adviseHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }
