package app

import (
	"strconv"

	"github.com/assay/assay/internal/money/xmr"
)

// Piconero is an amount. Its JSON is a string of piconero, and its text is XMR.
type Piconero uint64

func (p Piconero) MarshalJSON() ([]byte, error) {
	return strconv.AppendQuote(nil, strconv.FormatUint(uint64(p), 10)), nil
}

func (p Piconero) String() string { return xmr.Format(uint64(p)) }

// Currency is the unit that every amount is shown with.
func Currency(play bool) string {
	if play {
		return "play XMR"
	}
	return "XMR"
}
