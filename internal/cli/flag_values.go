package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/internal/money/xmr"
)

const day = 24 * time.Hour

// A span is a flag for a length of time, which may be in days. Zero is unset.
type span time.Duration

func (s *span) Set(text string) error {
	d, err := time.ParseDuration(text)
	if days, daysErr := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); strings.HasSuffix(text, "d") {
		d, err = time.Duration(days)*day, daysErr
	}
	if err != nil || d <= 0 {
		return errors.New("give a length of time, such as 90m, 12h or 30d")
	}
	*s = span(d)
	return nil
}

func (s *span) String() string {
	switch d := time.Duration(*s); {
	case d == 0:
		return ""
	case d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	default:
		return d.String()
	}
}

func (*span) Type() string { return "time" }

// message returns nil if it is unset.
func (s *span) message() *durationpb.Duration {
	if *s == 0 {
		return nil
	}
	return durationpb.New(time.Duration(*s))
}

// An amount is a flag in XMR, which holds piconero.
type amount uint64

func (a *amount) Set(text string) error {
	piconero, err := xmr.Parse(text)
	*a = amount(piconero)
	return err
}

func (a *amount) String() string { return xmr.Format(uint64(*a)) }

func (*amount) Type() string { return "XMR" }

// A percent is a flag that holds hundredths of one.
type percent uint32

// hundredth is what one of those comes to, when the flag's text is read as an amount.
const hundredth = xmr.One / 100

func (p *percent) Set(text string) error {
	read, err := xmr.Parse(strings.TrimSuffix(text, "%"))
	if err != nil || read%hundredth != 0 || read > 100*xmr.One {
		return errors.New("give a percentage from 0 to 100, with at most 2 decimals")
	}
	*p = percent(read / hundredth)
	return nil
}

func (p *percent) String() string { return xmr.Format(uint64(*p) * hundredth) }

func (*percent) Type() string { return "percent" }
