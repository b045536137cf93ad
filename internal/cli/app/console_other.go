//go:build !windows

package app

import "os"

// enableEscapes reports whether a terminal obeys escape sequences, as every terminal outside Windows does.
func enableEscapes(*os.File) bool { return true }
