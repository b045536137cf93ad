package app

import (
	"encoding/json"
	"fmt"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// A Table writes a command's result as text, with its columns lined up.
type Table struct{ w *tabwriter.Writer }

// Row adds a line to the table, formatted as by fmt.Printf. Tabs separate the line's cells.
func (t *Table) Row(format string, args ...any) {
	_, _ = fmt.Fprintf(t.w, format+"\n", args...) // Flush reports a failure
}

// Report prints a command's result on standard output. With --json it prints value as JSON, and otherwise it prints the
// table that text fills.
func (a *App) Report(value any, text func(t *Table)) error {
	a.Progress.Clear()
	a.Reported = true
	if a.JSON {
		encoder := json.NewEncoder(a.Stdout)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	t := &Table{tabwriter.NewWriter(a.Stdout, 0, 0, 2, ' ', 0)}
	text(t)
	return t.w.Flush()
}

// Confirm returns err if that is not nil. Otherwise it prints an id followed by an outcome, such as "is removed.", as
// the command's result.
func (a *App) Confirm(err error, id, outcome string) error {
	if err != nil {
		return err
	}
	return a.Report(map[string]string{"id": id}, func(t *Table) { t.Row("%s %s", id, outcome) })
}

// Mapped returns the result of convert for each item of a list. The result is never nil, so that an empty list is [] in
// JSON.
func Mapped[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

// OrEmpty returns a copy of a list that is never nil, so that an empty list is [] in JSON, and not null.
func OrEmpty[T any](list []T) []T { return append([]T{}, list...) }

// Warn prints each warning on standard error.
func (a *App) Warn(warnings []string) {
	for _, warning := range warnings {
		a.Progress.Note("warning: %s", warning)
	}
}

// TimeText formats a timestamp as RFC 3339. It returns "" for nil.
func TimeText(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Format(time.RFC3339)
}

// RoughTime formats an estimate of so many seconds in the one unit that suits it, such as "3 min".
func RoughTime(seconds float64) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch {
	case seconds < 1.5*minute:
		return fmt.Sprintf("%.0f s", max(seconds, 1))
	case seconds < 1.5*hour:
		return fmt.Sprintf("%.0f min", seconds/minute)
	case seconds < 2*day:
		return fmt.Sprintf("%.1f h", seconds/hour)
	}
	return fmt.Sprintf("%.0f days", seconds/day)
}
