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

const Day = 24 * time.Hour

// A Span is a flag for a length of time, which may be in days. Zero is unset.
type Span time.Duration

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

func (*Span) Type() string { return "time" }

// message returns nil if it is unset.
func (s *Span) Message() *durationpb.Duration {
	if *s == 0 {
		return nil
	}
	return durationpb.New(time.Duration(*s))
}

// An amount is a flag in XMR, which holds piconero.
type Amount uint64

func (a *Amount) Set(text string) error {
	value, err := xmr.Parse(text)
	*a = Amount(value)
	return err
}

func (a *Amount) String() string { return xmr.Format(uint64(*a)) }

func (*Amount) Type() string { return "XMR" }

// A Percent is a flag that holds hundredths of one.
type Percent uint32

// hundredth is what one of those comes to, when the flag's text is read as an amount.
const hundredth = xmr.One / 100

func (p *Percent) Set(text string) error {
	read, err := xmr.Parse(strings.TrimSuffix(text, "%"))
	if err != nil || read%hundredth != 0 || read > 100*xmr.One {
		return errors.New("give a percentage from 0 to 100, with at most 2 decimals")
	}
	*p = Percent(read / hundredth)
	return nil
}

func (p *Percent) String() string { return xmr.Format(uint64(*p) * hundredth) }

func (*Percent) Type() string { return "percent" }
