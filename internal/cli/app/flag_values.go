package app

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/internal/money/xmr"
)

// Day is the length of the unit d in a Span.
const Day = 24 * time.Hour

// A Span is the value of a flag for a length of time. It accepts Go's durations, and also whole days, such as 30d. Zero
// means that the flag is unset.
type Span time.Duration

// Set parses a positive length of time, such as 90m, 12h or 30d.
func (s *Span) Set(text string) error {
	d, err := time.ParseDuration(text)
	if days, daysErr := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); strings.HasSuffix(text, "d") {
		d, err = time.Duration(days)*Day, daysErr
	}
	if err != nil || d <= 0 {
		return errors.New("give a length of time, such as 90m, 12h or 30d")
	}
	*s = Span(d)
	return nil
}

// String returns the length of time as Set accepts it, or "" if the flag is unset.
func (s *Span) String() string {
	switch d := time.Duration(*s); {
	case d == 0:
		return ""
	case d%Day == 0:
		return fmt.Sprintf("%dd", d/Day)
	default:
		return d.String()
	}
}

// Type returns the word that stands for the flag's value in the help.
func (*Span) Type() string { return "time" }

// Message returns the length of time as a protobuf message, or nil if the flag is unset.
func (s *Span) Message() *durationpb.Duration {
	if *s == 0 {
		return nil
	}
	return durationpb.New(time.Duration(*s))
}

// An Amount is the value of a flag for money. The user gives it in XMR, and it is held in piconero.
type Amount uint64

// Set parses an amount of XMR.
func (a *Amount) Set(text string) error {
	value, err := xmr.Parse(text)
	*a = Amount(value)
	return err
}

// String returns the amount in XMR.
func (a *Amount) String() string { return xmr.Format(uint64(*a)) }

// Type returns the word that stands for the flag's value in the help.
func (*Amount) Type() string { return "XMR" }

// A Percent is the value of a flag for a percentage. It is held in basis points, which are hundredths of a percent.
type Percent uint32

// hundredth is the number that xmr.Parse returns for 0.01. A Percent borrows that parser, which reads decimals exactly.
const hundredth = xmr.One / 100

// Set parses a percentage from 0 to 100, with or without the percent sign.
func (p *Percent) Set(text string) error {
	read, err := xmr.Parse(strings.TrimSuffix(text, "%"))
	if err != nil || read%hundredth != 0 || read > 100*xmr.One {
		return errors.New("give a percentage from 0 to 100, with at most 2 decimals")
	}
	*p = Percent(read / hundredth)
	return nil
}

// String returns the percentage without the percent sign.
func (p *Percent) String() string { return xmr.Format(uint64(*p) * hundredth) }

// Type returns the word that stands for the flag's value in the help.
func (*Percent) Type() string { return "percent" }
