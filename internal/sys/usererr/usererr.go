// Package usererr marks the errors that come of bad settings or input, as opposed to
// work that failed. The command line exits with 2 for them.
package usererr

import (
	"errors"
	"fmt"
)

type marked struct{ error }

func (m marked) Unwrap() error { return m.error }

// Wrap marks err, unless it is nil.
func Wrap(err error) error {
	if err == nil {
		return nil
	}
	return marked{err}
}

// Errorf returns a marked error.
func Errorf(format string, args ...any) error { return marked{fmt.Errorf(format, args...)} }

// Is reports whether err, or any error that it wraps, is marked.
func Is(err error) bool { return errors.As(err, new(marked)) }
