package app

import (
	"encoding/json"
	"fmt"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// A table is text whose columns line up.
type Table struct{ w *tabwriter.Writer }

// row adds a line. Tabs in format separate its cells.
func (t *Table) Row(format string, args ...any) {
	_, _ = fmt.Fprintf(t.w, format+"\n", args...) // Flush reports a failure
}

// Report prints a command's result: value with --json, and otherwise what text writes.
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

// Confirm reports what has become of the thing with this id, unless the call has failed.
func (a *App) Confirm(err error, id, outcome string) error {
	if err != nil {
		return err
	}
	return a.Report(map[string]string{"id": id}, func(t *Table) { t.Row("%s %s", id, outcome) })
}

// Mapped converts each of a list. An empty one prints as [].
func Mapped[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

// OrEmpty makes a list print as [] and not as null.
func OrEmpty[T any](list []T) []T { return append([]T{}, list...) }

func (a *App) Warn(warnings []string) {
	for _, warning := range warnings {
		a.Progress.Note("warning: %s", warning)
	}
}

func TimeText(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Format(time.RFC3339)
}
