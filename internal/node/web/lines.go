package web

import (
	"encoding/json"
	"errors"
	"net/http"
	"time"
)

// Lines is a streamed HTTP response, which has one JSON value on each line. Call End after the last line.
type Lines struct {
	w       http.ResponseWriter
	control *http.ResponseController
	begun   bool
}

// NewLines returns a streamed response that has sent nothing yet.
func NewLines(w http.ResponseWriter) *Lines {
	return &Lines{w: w, control: http.NewResponseController(w)}
}

// Send sends a line at once. It fails if the caller has gone, or has stopped reading.
func (l *Lines) Send(line any) error {
	l.begun = true
	l.w.Header().Set("Content-Type", "application/x-ndjson")
	deadlineErr := l.control.SetWriteDeadline(time.Now().Add(stallTimeout))
	return errors.Join(deadlineErr, json.NewEncoder(l.w).Encode(line), l.control.Flush())
}

// End ends the stream with an error, which may be nil. If no line has been sent, End returns the error, so that a Route
// can answer with its status. Otherwise it sends the error as the last line, and returns nil.
func (l *Lines) End(err error) error {
	if !l.begun {
		return err
	} else if err != nil {
		_ = l.Send(map[string]errorBody{"error": errorBodyOf(err)}) // A failure means that the caller has gone.
	}
	_ = l.control.SetWriteDeadline(time.Time{})
	return nil
}
