//go:build !linux && !darwin

package modelfolder

import (
	"os"
	"time"
)

// identify returns no identity, since a file on this system can change while its size and times stay the same. Weights
// are therefore hashed each time that they are opened.
func identify(os.FileInfo) (identity string, changed time.Time) { return "", time.Time{} }
