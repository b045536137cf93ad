package app

import (
	"os"

	"golang.org/x/sys/windows"
)

// enableEscapes asks a console to obey escape sequences, and reports whether it does. The old console prints them as
// text unless it is asked, and before Windows 10 it cannot obey them at all.
func enableEscapes(console *os.File) bool {
	var mode uint32
	handle := windows.Handle(console.Fd())
	return windows.GetConsoleMode(handle, &mode) == nil &&
		windows.SetConsoleMode(handle, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}
