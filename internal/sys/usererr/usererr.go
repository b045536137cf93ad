// Package usererr marks errors that are caused by bad settings or input, as opposed to work that failed. The command
// line exits with status 2 for a marked error.
package usererr

import (
	"errors"
	"fmt"
)

type marked struct{ error }

func (m marked) Unwrap() error { return m.error }

// Wrap marks err as the user's error. Wrap returns nil if err is nil.
func Wrap(err error) error {
	if err == nil {
		return nil
	}
	return marked{err}
}

// Errorf is like fmt.Errorf, but marks the result as the user's error.
func Errorf(format string, args ...any) error { return marked{fmt.Errorf(format, args...)} }

// Is reports whether err, or any error that it wraps, is marked as the user's error.
func Is(err error) bool { return errors.As(err, new(marked)) }
